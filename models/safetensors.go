package models

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
)

// maxSafetensorsHeader is the format's own limit.
const maxSafetensorsHeader = 100 << 20

var safetensorsFormats = map[string]*format{"F32": formatF32, "F16": formatF16, "BF16": formatBF16, "F8_E4M3": formatE4M3}

// Entry is a tensor as a safetensors file stores it, for tools that rewrite checkpoints.
type Entry struct {
	Name, Type string
	Shape      []int
	Data       *io.SectionReader
}

// Entries lists a folder's tensors by name, those that the Model does not use too. A GGUF file has none.
func (c *Checkpoint) Entries() (all []Entry) {
	for _, name := range slices.Sorted(maps.Keys(c.entries)) {
		t := c.entries[name]
		all = append(all, Entry{name, t.typeName, slices.Clone(t.shape), io.NewSectionReader(t.data, 0, t.data.Size())})
	}
	return all
}

// Matrix reads an entry of floats as rows of its last dimension.
func (e Entry) Matrix() (*Matrix, error) {
	t := &tensor{e.Name, e.Shape, e.Type, safetensorsFormats[e.Type], e.Data}
	if t.format == nil {
		return nil, t.unsupported()
	}
	return t.matrix(int(e.Data.Size())/t.format.size/max(t.columns(), 1), t.columns())
}

// readSafetensors reads the headers of files.
func (c *Checkpoint) readSafetensors(paths []string) (tensors, error) {
	all := tensors{}
	for _, path := range paths {
		file, err := c.open(path)
		if err != nil {
			return nil, err
		}
		if err := readSafetensorsHeader(file, file.Size(), all); err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Base(path), err)
		}
	}
	return all, nil
}

func readSafetensorsHeader(file io.ReaderAt, size int64, into tensors) error {
	var length uint64
	if err := binary.Read(io.NewSectionReader(file, 0, size), binary.LittleEndian, &length); err != nil {
		return fmt.Errorf("the file is truncated: %w", err)
	}
	if length > maxSafetensorsHeader || int64(length) > size-8 {
		return fmt.Errorf("a header of %d bytes in a file of %d: it is truncated, or no safetensors file", length, size)
	}
	start := 8 + int64(length)
	var entries map[string]json.RawMessage
	if err := json.NewDecoder(io.NewSectionReader(file, 8, int64(length))).Decode(&entries); err != nil {
		return fmt.Errorf("header: %w", err)
	}
	delete(entries, "__metadata__")
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		var entry struct {
			Type    string   `json:"dtype"`
			Shape   []int    `json:"shape"`
			Offsets [2]int64 `json:"data_offsets"`
		}
		if err := json.Unmarshal(entries[name], &entry); err != nil {
			return fmt.Errorf("tensor %s: %w", name, err)
		}
		begin, end := entry.Offsets[0], entry.Offsets[1]
		if begin < 0 || end < begin || end > size-start {
			return fmt.Errorf("tensor %s lies at bytes %d to %d of %d: the file is truncated or damaged", name, begin, end, size-start)
		}
		into[name] = &tensor{name, entry.Shape, entry.Type, safetensorsFormats[entry.Type], io.NewSectionReader(file, start+begin, end-begin)}
	}
	return nil
}
