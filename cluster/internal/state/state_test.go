package state

import (
	"os"
	"reflect"
	"testing"
)

// The marks are part of the format: with others, a release would not know the cluster's own machines.
func TestVersion1Opens(t *testing.T) {
	s, err := Read("testdata/v1")
	if err != nil {
		t.Fatal(err)
	}
	got := []string{s.MachineMark("master-00"), s.NetworkMark("rack1"), s.PoolMark(), s.Volume("master-00.qcow2"), s.Passwords["rack1"], s.Cluster.Inventory()[2].MAC}
	want := []string{"1e937f22-13e3-5298-b86f-7344a04f17b3", "bf3b8682-8593-59ab-a4b6-8a7f0e9e1779", "eeca758e-8b16-5cba-a6d8-5dbe5665f5b9", "ocp-6f1d2c3b-master-00.qcow2", "NOTASECRET", "52:54:00:01:02:00"}
	if !reflect.DeepEqual(got, want) || !s.Installed || len(s.Whole) != 1 {
		t.Errorf("got %q, from %+v", got, s)
	}
	s.Dir = Dir(t.TempDir())
	if err := s.Save(); err != nil {
		t.Fatal(err)
	}
	if again, err := Read(s.Dir); err != nil || !reflect.DeepEqual(again, s) {
		t.Errorf("got %+v, %v", again, err)
	}
}

func TestALostKeyIsNotReplacedOnceNodesHaveBooted(t *testing.T) {
	s, _ := Read("testdata/v1")
	s.Dir, s.Booted = Dir(t.TempDir()), false
	if err := s.MakeKeys(); err != nil {
		t.Fatal(err)
	}
	os.Remove(s.Dir.Path(LoginKeyFile))
	if s.Booted = true; s.MakeKeys() == nil {
		t.Error("a key that opens nothing was made")
	}
}
