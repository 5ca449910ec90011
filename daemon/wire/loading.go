package wire

import (
	"context"
	"iter"
	"math"
	"time"

	"twofold/daemon/chat"
	"twofold/models"
)

// acquireSoon is acquire for a stream, whose client may give up on the headers
// during a long load. After LoadWait it gives a stand-in for the model.
func (s *Server) acquireSoon(ctx context.Context, name string) (*Use, error) {
	began, loaded := time.Now(), make(chan struct{})
	var use *Use
	var failure error
	go func() {
		defer close(loaded)
		defer recoverAs(func(err error) { failure = err })
		use, failure = s.acquire(ctx, name)
	}()
	await := func() (*Use, error) {
		<-loaded
		return use, failure
	}
	select {
	case <-loaded:
		return await()
	case <-time.After(s.LoadWait):
	}
	listing, err := s.Find(name)
	if err != nil || listing.Context == 0 {
		return await()
	}
	text, err := models.OpenText(listing.Path)
	if err != nil {
		return await()
	}
	return &Use{
		Context: ctx, Model: standIn(listing, text, await), Began: began,
		Loaded: func() time.Duration { return use.Loaded() },
		Close: func() {
			text.Close()
			if use, err := await(); err == nil {
				use.Close()
			}
		},
	}, nil
}

// standIn checks requests against the checkpoint's tokenizer, template and
// context, so that their errors keep a status. Its jobs wait for the real model.
func standIn(listing chat.Listing, text *models.Text, await func() (*Use, error)) *chat.Model {
	checker := chat.Model{Name: listing.Name, Text: text, Context: listing.Context, Vocabulary: math.MaxInt32}
	model := checker
	model.Delegate = func(r *chat.Request) (*chat.Job, error) {
		checked, err := checker.Prepare(r)
		if err != nil {
			return nil, err
		}
		prepare := func() (*chat.Job, error) {
			use, err := await()
			if err != nil {
				return nil, err
			}
			return use.Model.Prepare(r)
		}
		// Clients shorten a conversation on a 400, so headers wait if memory may lower the context below this prompt.
		if listing.SureContext > 0 && len(checked.Prompt) > listing.SureContext {
			return prepare()
		}
		return &chat.Job{Prompt: checked.Prompt, Run: func(ctx context.Context) iter.Seq2[chat.Event, error] {
			job, err := prepare()
			if err != nil {
				return func(yield func(chat.Event, error) bool) { yield(chat.Event{}, err) }
			}
			return job.Run(ctx)
		}}, nil
	}
	return &model
}
