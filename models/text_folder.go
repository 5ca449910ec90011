package models

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"twofold/models/tokenizer"
)

// tokenName is written as a string, or as an object that holds one.
type tokenName string

func (n *tokenName) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &struct{ Content *string }{(*string)(n)})
	}
	return json.Unmarshal(data, (*string)(n))
}

// tokenIDs is written as one id or a list.
type tokenIDs []int32

func (ids *tokenIDs) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]int32)(ids))
}

// defaultTemplate is written as a string, or as a list of named ones.
type defaultTemplate string

func (t *defaultTemplate) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(t))
	}
	var named []struct{ Name, Template string }
	err := json.Unmarshal(data, &named)
	for _, entry := range named {
		if entry.Name == "default" {
			*t = defaultTemplate(entry.Template)
		}
	}
	return err
}

// tokenizerSettings is what matters of tokenizer_config.json.
type tokenizerSettings struct {
	BOS      tokenName       `json:"bos_token"`
	EOS      tokenName       `json:"eos_token"`
	Template defaultTemplate `json:"chat_template"`
	Added    map[int]struct {
		Content string
		Special bool
	} `json:"added_tokens_decoder"`
}

func (s *textSource) readFolder(folder string) error {
	type ending struct {
		EOS tokenIDs `json:"eos_token_id"`
	}
	var (
		file     tokenizer.File
		settings tokenizerSettings
		model    struct {
			ending
			Text ending `json:"text_config"`
		}
		generation = struct {
			ending
			*SamplingDefaults
		}{SamplingDefaults: &s.defaults}
	)
	for name, into := range map[string]any{
		"tokenizer.json": &file, "tokenizer_config.json": &settings, "config.json": &model, "generation_config.json": &generation,
	} {
		data, err := os.ReadFile(filepath.Join(folder, name))
		if errors.Is(err, fs.ErrNotExist) && into != &file {
			continue
		}
		if err == nil {
			err = parseJSON(data, into)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	var err error
	if s.spec, err = file.Spec(); err != nil {
		return fmt.Errorf("tokenizer.json: %w", err)
	}
	for id, added := range settings.Added {
		if err := s.spec.Put(id, tokenizer.Token{Text: added.Content, Added: true, Special: added.Special}); err != nil {
			return fmt.Errorf("tokenizer_config.json: %w", err)
		}
	}
	s.before, s.after = file.Frame()
	s.bos, s.eos, s.template = string(settings.BOS), string(settings.EOS), string(settings.Template)
	s.stop = slices.Concat(model.EOS, model.Text.EOS, generation.EOS)
	return s.readTemplateFile(folder)
}

// readTemplateFile lets a template in a file of its own replace that of the settings.
func (s *textSource) readTemplateFile(folder string) error {
	own, err := os.ReadFile(filepath.Join(folder, "chat_template.jinja"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		own, err = asUTF8(own)
	}
	s.template = string(own)
	return err
}

// CheckTokenizer says why a model with this TokenizerFile cannot run.
func CheckTokenizer(text []byte) error {
	var file tokenizer.File
	err := parseJSON(text, &file)
	if err == nil {
		_, err = file.Spec()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", TokenizerFile, err)
	}
	return nil
}
