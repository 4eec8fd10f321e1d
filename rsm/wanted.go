package rsm

import "context"

type wantedKeysKey struct{}

// WithWantedKeys returns a context under which [Store.List] need yield only those keys. They must be in order, and
// within the listing. It is for a store that would have to read a whole folder to list a few of its objects. Others ignore it.
func WithWantedKeys(ctx context.Context, keys ...string) context.Context {
	return context.WithValue(ctx, wantedKeysKey{}, keys)
}

// WantedKeys is how a [Store] learns the keys of [WithWantedKeys]. It returns nil if all are wanted.
func WantedKeys(ctx context.Context) []string {
	keys, _ := ctx.Value(wantedKeysKey{}).([]string)
	return keys
}
