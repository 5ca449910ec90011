package store

import (
	"net/http"
	"os"
	"testing"

	"twofold/models/hub/hubtest"
)

func TestAModelThatIsHalfLinkedIsRemovedWhole(t *testing.T) {
	r := newRig(t)
	r.hub.Publish("org/m", "main", r.folder())
	r.must(os.Remove(r.pull("org/m").Path + "/config.json"))
	r.expectList("org/m partial")
	r.must(r.Remove("org/m"))
	r.expectNoFiles("hub/models--*")
}

func TestAHugeConfigurationIsRefusedUnread(t *testing.T) {
	r := newRig(t)
	r.hub.Publish("org/m", "main", r.folder())
	r.hub.SetFaults(hubtest.Faults{Before: func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("X-Linked-Size", "270000000")
		return false
	}})
	_, err := r.Pull(t.Context(), "org/m", PullOptions{})
	r.expectError(err, "config.json is larger than the limit")
}
