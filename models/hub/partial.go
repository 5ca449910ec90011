package hub

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"twofold/models/durable"
)

const (
	maxRanges     = 8
	minRangeBytes = 1 << 20
	// partialMagic ends in the format's version. Every version keeps it where it is.
	partialMagic = "twofold1"
)

// partial is a file being downloaded: the content at its final offsets, then
// partialMagic, then the span that each range still lacks. A span is written
// after its bytes, so the file can be resumed whenever its writer dies.
type partial struct {
	*os.File
	size  int64
	spans [maxRanges]span
}

type span struct{ Next, End int64 }

const spanBytes = 16

// openPartial resumes the file at path, or starts it afresh.
func openPartial(path string, size int64) (*partial, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	p := &partial{File: file, size: size}
	if err = p.load(); err == errNoSpans {
		err = p.restart(evenRange(size))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return p, nil
}

func evenRange(size int64) int64 { return max(size/maxRanges+1, minRangeBytes) }

var (
	errNoSpans = errors.New("the partial file is new or damaged")
	errNewer   = errors.New(`a newer Twofold began this download; upgrade to finish it, or drop it with "tfctl models rm"`)
)

func (p *partial) load() error {
	if info, err := p.Stat(); err == nil && info.Size() == p.size {
		return nil // its writer died between seal and the rename, so nothing is missing
	}
	trailer := make([]byte, len(partialMagic)+maxRanges*spanBytes)
	_, err := p.ReadAt(trailer, p.size)
	version := len(partialMagic) - 1
	if string(trailer[:version]) == partialMagic[:version] && trailer[version] > partialMagic[version] {
		return errNewer
	}
	spans, ok := bytes.CutPrefix(trailer, []byte(partialMagic))
	_, decodeErr := binary.Decode(spans, binary.LittleEndian, &p.spans)
	for _, s := range p.spans {
		ok = ok && 0 <= s.Next && s.Next <= s.End && s.End <= p.size
	}
	if !ok || err != nil || decodeErr != nil {
		return errNoSpans
	}
	return nil
}

// seal makes the whole content a blob.
func (p *partial) seal(blob string) error {
	if err := p.Truncate(p.size); err != nil {
		return err
	}
	return durable.Commit(p.File, blob)
}

// restart forgets the content, and cuts the file into ranges of the given length.
func (p *partial) restart(length int64) error {
	for i := range p.spans {
		p.spans[i] = span{min(int64(i)*length, p.size), min(int64(i+1)*length, p.size)}
	}
	trailer, err := binary.Append([]byte(partialMagic), binary.LittleEndian, p.spans)
	if err == nil {
		_, err = p.WriteAt(trailer, p.size)
	}
	return err
}

// extend adds bytes to a range. Different ranges may be extended at once.
func (p *partial) extend(index int, content []byte) error {
	s := &p.spans[index]
	if _, err := p.WriteAt(content, s.Next); err != nil {
		return err
	}
	s.Next += int64(len(content))
	_, err := p.WriteAt(binary.LittleEndian.AppendUint64(nil, uint64(s.Next)), p.size+int64(len(partialMagic)+index*spanBytes))
	return err
}

func (p *partial) missing() (count int64) {
	for _, s := range p.spans {
		count += s.End - s.Next
	}
	return count
}

var errWrongHash = errors.New("the bytes do not match their hash")

// verify compares a file's first f.Size bytes with its blob id.
func verify(ctx context.Context, content io.ReaderAt, f File) error {
	hash := sha256.New()
	if len(f.Blob) == 2*sha1.Size {
		hash = sha1.New()
		fmt.Fprintf(hash, "blob %d\x00", f.Size)
	}
	const piece = 64 << 20
	for done := int64(0); done < f.Size; done += piece {
		if _, err := io.Copy(hash, io.NewSectionReader(content, done, min(piece, f.Size-done))); cmp.Or(err, ctx.Err()) != nil {
			return cmp.Or(err, context.Cause(ctx))
		}
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != f.Blob {
		return fmt.Errorf("%w: got %s, want %s; pull again, and if it recurs suspect a proxy or HF_ENDPOINT", errWrongHash, got, f.Blob)
	}
	return nil
}
