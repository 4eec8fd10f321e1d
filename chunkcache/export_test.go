package chunkcache

// TakeAllTurns stands for read-ahead that fills its share of the cores.
func (c *Cache) TakeAllTurns() (release func()) {
	for range cap(c.turns) {
		c.turns <- struct{}{}
	}
	return func() {
		for range cap(c.turns) {
			<-c.turns
		}
	}
}
