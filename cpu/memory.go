package cpu

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"twofold/cpu/kernels"
	"twofold/lanes"
)

// Large buffers are mapped outside Go's heap: they are aligned, cost nothing
// until they are touched, do not pace the collector, and go back at once.

func mapBytes(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes: %w", lanes.ErrNoMemory, size, err)
	}
	return bytes, nil
}

// mappings is a list of buffers that shrinks from its end.
type mappings [][]byte

// resize adds buffers of the given size, all or none, or frees the last ones.
func (m *mappings) resize(count, size int) (err error) {
	for before := len(*m); len(*m) < count; {
		bytes, err := mapBytes(size)
		if err != nil {
			return errors.Join(err, m.resize(before, size))
		}
		preferHugePages(bytes)
		*m = append(*m, bytes)
	}
	for _, bytes := range (*m)[count:] {
		if bytes != nil {
			err = errors.Join(err, unix.Munmap(bytes))
		}
	}
	*m = (*m)[:count]
	return err
}

// arena gathers requests for buffers, and then serves them all from one mapping.
type arena struct {
	size     int
	requests []func(all []byte)
}

const cacheLine = 64

// reserve has commit point a slice at count zeros.
func reserve[T any](a *arena, slice *[]T, count int) {
	start, size := a.size, count*int(unsafe.Sizeof((*slice)[0]))
	a.size += roundUp(size, cacheLine)
	a.requests = append(a.requests, func(all []byte) { *slice = kernels.Cast[T](all[start : start+size]) })
}

// commit maps the arena, and adds it to the list that will free it.
func (a *arena) commit(owner *mappings) error {
	if err := owner.resize(len(*owner)+1, a.size); err != nil {
		return err
	}
	for _, serve := range a.requests {
		serve((*owner)[len(*owner)-1])
	}
	return nil
}
