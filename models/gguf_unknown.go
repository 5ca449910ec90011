package models

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"strings"

	gguf "github.com/gpustack/gguf-parser-go"
)

// GGUFHeaderBytes is about twice the header of a model with a quarter of a million tokens.
const GGUFHeaderBytes = 24 << 20

// explainGGUF tells a file that was made for another program from a damaged one.
func explainGGUF(parseErr error, shards []*io.SectionReader) error {
	if strings.Contains(parseErr.Error(), "quantized type is currently unsupported") {
		for _, shard := range shards {
			header, _ := io.ReadAll(io.NewSectionReader(shard, 0, GGUFHeaderBytes))
			if name, kind := tensorOfUnknownType(header); name != "" {
				return fmt.Errorf("tensor %s has the unsupported type number %d, which has no name in ggml: "+
					"the file may be for a fork such as ik_llama.cpp, or of a very new kind", name, kind)
			}
		}
	}
	return fmt.Errorf("the file is truncated, damaged or no GGUF file: %w", parseErr)
}

// tensorOfUnknownType finds what the parser does not tell. A tensor's name comes
// after the zero top byte of its length, and before its rank, dimensions and type.
func tensorOfUnknownType(header []byte) (name string, kind uint32) {
	const suffix, mostRank = ".weight", 4
	for {
		before, after, _ := bytes.Cut(header, []byte(suffix))
		if len(after) < 4+8*mostRank+4 {
			return "", 0
		}
		if rank := binary.LittleEndian.Uint32(after); rank <= mostRank {
			kind = binary.LittleEndian.Uint32(after[4+8*rank:])
			if trait, _ := gguf.GGMLType(kind).Trait(); trait.BlockSize == 0 {
				return string(before[bytes.LastIndexByte(before, 0)+1:]) + suffix, kind
			}
		}
		header = after
	}
}
