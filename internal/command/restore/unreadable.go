package restore

import (
	"cmp"
	"slices"

	"github.com/tierd/tierd/internal/bucket/fetch"
)

// An object that this program lacks the key or the version for is sound. A plan leaves it out as it does
// a damaged one, but only the user can say that its records are to be given up.

// Unreadable returns why an object of the backup is left out though it is sound, or nil.
func (p *Plan) Unreadable() error {
	if p.backup == nil {
		return nil
	}
	return cmp.Or(firstUnreadable(p.backup.newerPoint), firstUnreadable(p.backup.Damage()...))
}

// Unreadable is as for a [Plan].
func (p *ClusterPlan) Unreadable() error {
	if p.State == Done {
		return nil
	}
	return firstUnreadable(p.source.Damage()...)
}

func firstUnreadable(damage ...error) error {
	if i := slices.IndexFunc(damage, fetch.LacksKeyOrVersion); i >= 0 {
		return damage[i]
	}
	return nil
}
