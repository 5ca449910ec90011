package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"twofold/models/durable"
)

// Cache is the folder of a hub cache:
//
//	models--org--name/blobs/<hash>                 content
//	                 /snapshots/<commit>/<file>    a link to its blob
//	                 /refs/<revision>              a commit
//	                 /.twofold/<hash>.model        the model for which we fetch the blob
//	                 /.twofold/<hash>.partial      the blob, until it is whole
//	.locks/models--org--name/<hash>.lock           for whoever fetches the blob
//	                        /twofold.lock          shared by our pulls, and whole for a removal
//
// Other clients do not look into .twofold, and so cannot take a file with holes for a prefix.
// Our partial file becomes the blob by a rename, so a blob beside one is another program's.
type Cache string

// InAnotherCache is the remedy for a cache that cannot be written.
const InAnotherCache = "set HF_HUB_CACHE to another folder"

const (
	repoPrefix    = "models--"
	ownFolder     = ".twofold"
	claimSuffix   = ".model"
	partialSuffix = ".partial"
)

func repoFolder(repo string) string { return repoPrefix + strings.ReplaceAll(repo, "/", "--") }

func (c Cache) path(repo string, parts ...string) string {
	return filepath.Join(string(c), repoFolder(repo), filepath.Join(parts...))
}

func (c Cache) blob(f File) string { return c.path(f.Repo, "blobs", f.Blob) }

// Folder is where a commit's files are linked.
func (c Cache) Folder(repo, commit string) string { return c.path(repo, "snapshots", commit) }

func (c Cache) claim(repo, blob string) string   { return c.path(repo, ownFolder, blob+claimSuffix) }
func (c Cache) partial(repo, blob string) string { return c.path(repo, ownFolder, blob+partialSuffix) }

func (c Cache) has(f File) bool {
	info, err := os.Stat(c.blob(f))
	return err == nil && info.Size() == f.Size
}

// Missing is the number of a file's bytes that are still to be fetched.
func (c Cache) Missing(f File) int64 {
	if c.has(f) {
		return 0
	}
	if file, err := os.Open(c.partial(f.Repo, f.Blob)); err == nil {
		defer file.Close()
		if p := (partial{File: file, size: f.Size}); p.load() == nil {
			return p.missing()
		}
	}
	return f.Size
}

// repoLock is the lock on all of a repository. The others are named after their blobs.
const repoLock = "twofold"

func (c Cache) lock(repo, name string) (*flock.Flock, error) {
	folder := filepath.Join(string(c), ".locks", repoFolder(repo))
	return flock.New(filepath.Join(folder, name+".lock"), flock.SetPermissions(0o664)), os.MkdirAll(folder, 0o777)
}

// Hold keeps Remove from a repository, whose blobs a pull links only once it has them all.
func (c Cache) Hold(ctx context.Context, repo string) (release func()) {
	// A read-only cache may hold all that is wanted. If not, the first write says what is wrong.
	lock, _ := c.lock(repo, repoLock)
	_, _ = lock.TryRLockContext(ctx, reportEvery)
	return func() { lock.Close() }
}

func (c Cache) begin(f File, model string) (*partial, error) {
	// The hub's client calls a repository without a snapshots folder corrupt.
	for _, folder := range []string{"snapshots", "blobs", ownFolder} {
		if err := os.MkdirAll(c.path(f.Repo, folder), 0o777); err != nil {
			return nil, err
		}
	}
	// The partial file comes first, since a claim without one would pass to another program's blob.
	p, err := openPartial(c.partial(f.Repo, f.Blob), f.Size)
	if err != nil {
		return nil, err
	}
	if err := c.writeText(f.Repo, c.claim(f.Repo, f.Blob), model); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Link makes a fetched file appear in its snapshot.
func (c Cache) Link(f File) error {
	link := filepath.Join(c.Folder(f.Repo, f.Commit), f.Name)
	target, err := filepath.Rel(filepath.Dir(link), c.blob(f))
	if err = cmp.Or(err, os.MkdirAll(filepath.Dir(link), 0o777)); err != nil {
		return err
	}
	switch err := os.Symlink(target, link); {
	case errors.Is(err, fs.ErrExist):
		return nil
	case errors.Is(err, syscall.EPERM), errors.Is(err, errors.ErrUnsupported):
		return fmt.Errorf("the disk of %s has no symbolic links, which the cache needs; %s", c, InAnotherCache)
	case err != nil:
		return err
	}
	return durable.Sync(filepath.Dir(link))
}

// SetRef records the commit that a revision names.
func (c Cache) SetRef(repo, revision, commit string) error {
	return c.writeText(repo, c.path(repo, "refs", revision), commit)
}

// writeText keeps its draft in our own folder, since every file under refs counts as one.
func (c Cache) writeText(repo, path, text string) error {
	if old, err := os.ReadFile(path); err == nil && string(old) == text {
		return nil
	}
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o777), os.MkdirAll(c.path(repo, ownFolder), 0o777)); err != nil {
		return err
	}
	draft, err := durable.Begin(c.path(repo, ownFolder, "text"+durable.DraftSuffix), 0o666)
	if err != nil {
		return err
	}
	defer draft.Close()
	if _, err := draft.WriteString(text); err != nil {
		return err
	}
	return durable.Commit(draft.File, path)
}

// Repos lists the cached repositories.
func (c Cache) Repos() (repos []string, err error) {
	entries, err := os.ReadDir(string(c))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Name(), repoPrefix); ok {
			repos = append(repos, strings.Replace(name, "--", "/", 1))
		}
	}
	return repos, err
}

// Snapshot is the cached part of one commit.
type Snapshot struct {
	Commit   string
	Refs     []string
	Files    []string
	Modified time.Time
}

// Snapshots lists a repository's snapshots, newest first.
func (c Cache) Snapshots(repo string) (all []Snapshot) {
	refs := map[string][]string{}
	for _, ref := range filesUnder(c.path(repo, "refs")) {
		text, _ := os.ReadFile(c.path(repo, "refs", ref))
		commit := strings.TrimSpace(string(text))
		refs[commit] = append(refs[commit], ref)
	}
	entries, _ := os.ReadDir(c.path(repo, "snapshots"))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.IsDir() {
			commit := entry.Name()
			all = append(all, Snapshot{commit, refs[commit], filesUnder(c.Folder(repo, commit)), info.ModTime()})
		}
	}
	slices.SortStableFunc(all, func(a, b Snapshot) int { return b.Modified.Compare(a.Modified) })
	return all
}

// filesUnder lists what can be read of a tree, by relative paths.
func filesUnder(folder string) (names []string) {
	fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return nil
	})
	return names
}
