package restore

import (
	"cmp"
	"fmt"

	"github.com/tierd/tierd/internal/bucket/fetch"
)

// An object that this program lacks the key or the version for is sound. A plan leaves it out as it does
// a damaged one, but only the user can say that its records are to be given up.

// Unreadable returns why an object of the backup is left out though it is sound, or nil.
func (p *Plan) Unreadable() error {
	if p.backup == nil {
		return nil
	}
	return cmp.Or(fetch.FirstUnreadable(p.backup.newerPoint), fetch.FirstUnreadable(p.backup.Damage()...))
}

// Unreadable is as for a [Plan].
func (p *ClusterPlan) Unreadable() error {
	if p.State == Done {
		return nil
	}
	return fetch.FirstUnreadable(p.source.Damage()...)
}

// withAdvice says how to go on past a damaged segment, which cannot be repaired once its cluster is gone.
func withAdvice(err error) error {
	if fetch.IsLoss(err) {
		return fmt.Errorf("%w; or delete its manifest, to restore the rest with a gap there", err)
	}
	return err
}
