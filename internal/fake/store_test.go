package fake

import "testing"

func TestStoreKeepsTheContract(t *testing.T) { CheckStore(t, NewStore()) }
