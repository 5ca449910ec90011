package hub

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"twofold/models/durable"
)

// claims gives the model for which each of our blobs was fetched.
func (c Cache) claims(repo string) map[string]string {
	models := map[string]string{}
	for _, name := range filesUnder(c.path(repo, ownFolder)) {
		if blob, ok := strings.CutSuffix(name, claimSuffix); ok && blobPattern.MatchString(blob) {
			model, _ := os.ReadFile(c.path(repo, ownFolder, name))
			models[blob] = string(model)
		}
	}
	return models
}

func linkedBlob(link string) string {
	target, _ := os.Readlink(link)
	return filepath.Base(target)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// ownFile is what we fetched of a claimed blob: the partial file, or else the whole.
func (c Cache) ownFile(repo, blob string) string {
	if exists(c.partial(repo, blob)) {
		return c.partial(repo, blob)
	}
	return c.path(repo, "blobs", blob)
}

// unlinked gives the claims whose ownFile is in no snapshot.
func (c Cache) unlinked(repo string) map[string]string {
	claims := c.claims(repo)
	for _, name := range filesUnder(c.path(repo, "snapshots")) {
		if link := c.path(repo, "snapshots", name); c.Fetched(repo, link) {
			delete(claims, linkedBlob(link))
		}
	}
	return claims
}

// Unfinished is what an interrupted download of a model has left.
type Unfinished struct {
	Bytes    int64
	Modified time.Time
}

// Unfinished lists a repository's interrupted downloads by their Download.Model.
func (c Cache) Unfinished(repo string) map[string]Unfinished {
	all := map[string]Unfinished{}
	for blob, model := range c.unlinked(repo) {
		if info, err := os.Stat(c.ownFile(repo, blob)); err == nil {
			const blockBytes = 512 // holes take none
			all[model] = Unfinished{all[model].Bytes + min(info.Size(), blockBytes*info.Sys().(*syscall.Stat_t).Blocks), info.ModTime()}
		}
	}
	return all
}

// Fetched reports whether a snapshot's file came by a Download, and not by another program.
func (c Cache) Fetched(repo, link string) bool {
	blob := linkedBlob(link)
	return exists(c.claim(repo, blob)) && !exists(c.partial(repo, blob))
}

// Links lists the files in any snapshot whose blobs were fetched for a model.
func (c Cache) Links(repo, model string) (links []string) {
	claims := c.claims(repo)
	for _, name := range filesUnder(c.path(repo, "snapshots")) {
		if link := c.path(repo, "snapshots", name); claims[linkedBlob(link)] == model {
			links = append(links, link)
		}
	}
	return links
}

// Remove deletes those of the links that are Fetched, the blobs that only they
// use, and whatever is unfinished of the model. It refuses while the repository has a Hold.
func (c Cache) Remove(repo, model string, links []string) error {
	lock, err := c.lock(repo, repoLock)
	if err != nil {
		return err
	}
	defer lock.Close()
	if free, err := lock.TryLock(); err != nil {
		return err
	} else if !free {
		return fmt.Errorf("%s is being pulled; wait for that, or stop it", repo)
	}
	errs := []error{c.removeStrays(repo)}
	var released []string
	for _, link := range links {
		if c.Fetched(repo, link) {
			released = append(released, linkedBlob(link))
			errs = append(errs, os.Remove(link))
		}
	}
	for blob, owner := range c.unlinked(repo) {
		if owner == model || slices.Contains(released, blob) {
			errs = append(errs, c.discard(repo, blob))
		}
	}
	for _, snapshot := range c.Snapshots(repo) {
		for _, ref := range snapshot.Refs {
			if len(snapshot.Files) == 0 {
				errs = append(errs, os.Remove(c.path(repo, "refs", ref)))
			}
		}
		removeIfBare(c.Folder(repo, snapshot.Commit))
	}
	removeIfBare(c.path(repo))
	return errors.Join(errs...)
}

// removeStrays deletes what only a killed writer leaves: drafts, and partial files without a claim.
func (c Cache) removeStrays(repo string) (err error) {
	for _, name := range filesUnder(c.path(repo, ownFolder)) {
		blob, isPartial := strings.CutSuffix(name, partialSuffix)
		if isPartial && !exists(c.claim(repo, blob)) || strings.HasSuffix(name, durable.DraftSuffix) {
			err = errors.Join(err, os.Remove(c.path(repo, ownFolder, name)))
		}
	}
	return err
}

// discard needs the blob's lock or the repository's. It undoes the steps of a fetch in
// reverse, so that a kill leaves neither a blob without its claim nor a claim without its file.
func (c Cache) discard(repo, blob string) error {
	partial := c.partial(repo, blob)
	if err := os.Rename(c.ownFile(repo, blob), partial); durable.UnlessAbsent(err) != nil {
		return err
	}
	for _, path := range []string{c.claim(repo, blob), partial} {
		if err := os.Remove(path); durable.UnlessAbsent(err) != nil {
			return err
		}
	}
	return nil
}

// removeIfBare deletes a tree that holds only folders. One that gains a file meanwhile stays.
func removeIfBare(folder string) {
	if len(filesUnder(folder)) > 0 {
		return
	}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.IsDir() {
			removeIfBare(filepath.Join(folder, entry.Name()))
		}
	}
	os.Remove(folder)
}
