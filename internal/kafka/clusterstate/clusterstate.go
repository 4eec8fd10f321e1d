// Package clusterstate has what a cluster keeps besides its topics: the groups' positions, the ACLs and the quotas.
// A restore point stores these types as JSON, so docs/formats.md describes their fields.
package clusterstate

// A Group is a consumer group, or a share group.
type Group struct {
	Name  string `json:"group"`
	Share bool   `json:"share,omitempty"`
}

// A Position is how far a group has read one partition of a topic. For a share group it is the start offset.
type Position struct {
	Group
	Index    int32  `json:"partition"`
	Offset   int64  `json:"offset"`
	Metadata string `json:"metadata,omitempty"`
}

// An ACL has the numbers of Kafka's protocol, so that one of a kind that tierd does not know comes back too.
type ACL struct {
	ResourceType int8   `json:"resourceType"`
	ResourceName string `json:"resourceName"`
	PatternType  int8   `json:"patternType"`
	Principal    string `json:"principal"`
	Host         string `json:"host"`
	Operation    int8   `json:"operation"`
	Permission   int8   `json:"permission"`
}

// A Quota is the limits of one entity.
type Quota struct {
	// Entity has a name for each type, such as user or client-id. Nil stands for the default of that type.
	Entity map[string]*string `json:"entity"`
	Limits map[string]float64 `json:"limits"`
}

// Access is who may do what, and how fast.
type Access struct {
	ACLs   []ACL   `json:"acls,omitempty"`
	Quotas []Quota `json:"quotas,omitempty"`
	// ScramUsers are only named, as their passwords cannot be read.
	ScramUsers []string `json:"scramUsers,omitempty"`
}
