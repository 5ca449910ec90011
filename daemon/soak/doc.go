// Package soak uses a real daemon hard and for long: 64 clients on every API,
// under a tight memory cap, while workers are killed and models reloaded.
// "make soak" runs it. Away from Go it needs its test binary, a tfctl, and
// TWOFOLD_TESTDATA.
//
// Each request is first answered alone, without drafts or cache. Then come
// spells of load and disturbances, each followed by a rest in which the
// processes are measured. One model is left in peace after the first spell,
// since a new worker would hide the leaks of the old.
package soak
