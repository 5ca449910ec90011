package models

import (
	"slices"
	"strings"
	"testing"
)

func TestAnIndexMayBeEditedByHand(t *testing.T) {
	needed, _, err := ShardNames([]byte("\ufeff{\r\n\"weight_map\": {\"norm.weight\": \"a.safetensors\"}}"))
	if err != nil || !slices.Equal(needed, []string{"a.safetensors"}) {
		t.Errorf("with a byte order mark: %v, %v", needed, err)
	}
	if _, _, err := ShardNames([]byte("{\n\"weight_map\": {},}")); err == nil || !strings.Contains(err.Error(), IndexFile+": line 2") {
		t.Errorf("with a comma too many: %v", err)
	}
}
