package mtl

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/ebitengine/purego/objc"
)

var messageSend, copyAllDevices uintptr

var loadFrameworks = sync.OnceValue(func() error {
	// With this, the driver gives a kernel longer to yield to the display before it kills it. llama.cpp sets it too.
	setenv, err := purego.Dlsym(purego.RTLD_DEFAULT, "setenv")
	if err != nil {
		return err
	}
	const unlessSet = 0
	purego.SyscallN(setenv, uintptr(cString("AGX_RELAX_CDM_CTXSTORE_TIMEOUT")), uintptr(cString("1")), unlessSet)
	// Without CoreGraphics, a program that has no windows may be given no device.
	for _, name := range []string{"Foundation", "CoreGraphics", "Metal"} {
		if _, err := purego.Dlopen("/System/Library/Frameworks/"+name+".framework/"+name, purego.RTLD_NOW|purego.RTLD_GLOBAL); err != nil {
			return err
		}
	}
	var first, second error
	messageSend, first = purego.Dlsym(purego.RTLD_DEFAULT, "objc_msgSend")
	copyAllDevices, second = purego.Dlsym(purego.RTLD_DEFAULT, "MTLCopyAllDevices")
	return errors.Join(first, second)
})

// object is an Objective-C object. The caller owns what a method named new… or
// a function named …Copy… returns, and the autorelease pool owns the rest.
type object = uintptr

var selectors sync.Map

func selector(name string) objc.SEL {
	known, ok := selectors.Load(name)
	if !ok {
		known, _ = selectors.LoadOrStore(name, objc.RegisterName(name))
	}
	return known.(objc.SEL)
}

func class(name string) object { return object(objc.GetClass(name)) }

// send suits methods whose arguments and result are integers or pointers.
// A round sends thousands, and objc.Send would cost several times as much.
//
//go:uintptrescapes
func send(to object, name string, arguments ...uintptr) uintptr {
	all := [6]uintptr{to, uintptr(selector(name))}
	result, _, _ := purego.SyscallN(messageSend, append(all[:2], arguments...)...)
	return result
}

// property reads a float, a pointer or a C string.
func property[T any](of object, name string) T { return objc.Send[T](objc.ID(of), selector(name)) }

// pooled holds the thread and an autorelease pool, which belongs to it, until drain is called.
func pooled() (drain func()) {
	runtime.LockOSThread()
	pool := send(class("NSAutoreleasePool"), "new")
	return func() {
		send(pool, "drain")
		runtime.UnlockOSThread()
	}
}

func cString(text string) unsafe.Pointer { return unsafe.Pointer(&append([]byte(text), 0)[0]) }

func toString(text string) object {
	return send(class("NSString"), "stringWithUTF8String:", uintptr(cString(text)))
}

func fromString(text object) string { return property[string](text, "UTF8String") }

func fromError(problem object) error {
	if problem == 0 {
		return errors.New("no reason was given")
	}
	return errors.New(fromString(send(problem, "localizedDescription")))
}
