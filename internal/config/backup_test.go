package config

import (
	"reflect"
	"testing"
	"time"
)

func storageWith(t *testing.T, pairs ...string) Storage {
	t.Helper()
	s, warnings, err := ParseStorage(with(StoragePrefix, pairs...))
	if err != nil || len(warnings) > 0 {
		t.Fatalf("%v: got %q, %v", pairs, warnings, err)
	}
	return s
}

func TestBackupDefaults(t *testing.T) {
	want := Backup{Interval: 10 * time.Second, SegmentAge: time.Hour, PositionTopics: []string{"*offsets*"}, SchemaTopics: []string{"_schemas"}}
	if got := storageWith(t).Backup; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestBackupKeysAsPeopleTypeThem(t *testing.T) {
	s := storageWith(t, "backup.enable=TRUE", "backup.interval.ms= 2000", "backup.segment.ms=60000",
		"backup.position.topics=connect-offsets, mm2-*,", "backup.schema.topics=registry.?")
	want := Backup{
		Enabled: true, Interval: 2 * time.Second, SegmentAge: time.Minute,
		PositionTopics: []string{"connect-offsets", "mm2-*"}, SchemaTopics: []string{"registry.?"},
	}
	if !reflect.DeepEqual(s.Backup, want) {
		t.Errorf("got %+v", s.Backup)
	}
}

func TestBackupMakesTheDefaultGraceADay(t *testing.T) {
	for _, c := range []struct {
		pairs []string
		want  time.Duration
	}{
		{nil, 0},
		{[]string{"backup.enable=false"}, 0},
		{[]string{"backup.enable=true"}, 24 * time.Hour},
		{[]string{"backup.enable=true", "delete.grace.ms=0"}, 0},
		{[]string{"backup.enable=true", "delete.grace.ms=60000"}, time.Minute},
	} {
		if got := storageWith(t, c.pairs...).DeleteGrace; got != c.want {
			t.Errorf("%v: got %v, want %v", c.pairs, got, c.want)
		}
	}
}

func TestBackupTakesTheValuesAtItsLimits(t *testing.T) {
	for _, c := range []struct {
		pairs                []string
		interval, segmentAge time.Duration
	}{
		{[]string{"backup.interval.ms=500", "backup.segment.ms=2500"}, 500 * time.Millisecond, 2500 * time.Millisecond},
		{[]string{"backup.interval.ms=600000"}, 10 * time.Minute, time.Hour},
		{[]string{"backup.segment.ms=86400000"}, 10 * time.Second, 24 * time.Hour},
	} {
		if got := storageWith(t, c.pairs...).Backup; got.Interval != c.interval || got.SegmentAge != c.segmentAge {
			t.Errorf("%v: got %+v", c.pairs, got)
		}
	}
}

func TestBackupErrorsNameTheKeyAndTheFix(t *testing.T) {
	const intervalFix = "; use a whole number from 500 to 600000, with no unit"
	const patternFix = "; list the names of topics, in which * stands for any text"
	for want, pairs := range map[string][]string{
		`backup.enable is "yes"; use true or false`:                                                {"backup.enable=yes"},
		`backup.interval.ms is "499"` + intervalFix:                                                {"backup.interval.ms=499"},
		`backup.interval.ms is "600001"` + intervalFix:                                             {"backup.interval.ms=600001"},
		`backup.interval.ms is "10s"` + intervalFix:                                                {"backup.interval.ms=10s"},
		`backup.segment.ms is "49999"; use a whole number from 50000 to 86400000, with no unit`:    {"backup.segment.ms=49999"},
		`backup.segment.ms is "86400001"; use a whole number from 50000 to 86400000, with no unit`: {"backup.segment.ms=86400001"},
		`backup.segment.ms is "4999"; use a whole number from 5000 to 86400000, with no unit`:      {"backup.interval.ms=1000", "backup.segment.ms=4999"},
		`backup.position.topics is "offsets,connect-[a"` + patternFix:                              {"backup.position.topics=offsets,connect-[a"},
		`backup.schema.topics is "*schemas["` + patternFix:                                         {"backup.schema.topics=*schemas["},
	} {
		if _, err := parse(StoragePrefix, pairs...); err == nil || err.Error() != StoragePrefix+want {
			t.Errorf("%v: got %v, want %s", pairs, err, want)
		}
	}
}
