package cuda

import (
	"errors"
	"time"

	"twofold/cuda/kernels"
	"twofold/lanes/gpu"
)

// kernel is a function with the shape of its blocks.
type kernel struct {
	name                 string
	function             handle
	threads, sharedBytes int
}

func (d *device) Kernel(module, name string, threads int) (gpu.Kernel, error) {
	return d.prepare(module, &kernel{name: name, threads: threads, sharedBytes: kernels.SharedBytes(module, name)})
}

func (d *device) Matmuls(layout gpu.Layout) (all []gpu.Matmul, err error) {
	for _, t := range kernels.Tilings(layout) {
		k, err := d.prepare(layout.Module(), &kernel{name: t.Kernel(), threads: 32 * kernels.Warps, sharedBytes: t.SharedBytes(layout)})
		if err != nil {
			return nil, err
		}
		all = append(all, gpu.Matmul{Kernel: k, Tiles: t.Tiles()})
	}
	return all, nil
}

// WideMatmul implements gpu.WideDevice.
func (d *device) WideMatmul(layout gpu.Layout) (arrange, multiply gpu.Kernel, err error) {
	if !d.hopper {
		return nil, nil, nil
	}
	module, threads := kernels.WideModule(layout), 32*gpu.WideTiles
	if arrange, err = d.Kernel(module, "arrange", threads); err != nil {
		return nil, nil, err
	}
	multiply, err = d.prepare(module, &kernel{name: "wideMatmul", threads: threads, sharedBytes: kernels.WideSharedBytes})
	return arrange, multiply, err
}

// prepare has the driver compile a module the first time that it is needed.
func (d *device) prepare(module string, k *kernel) (*kernel, error) {
	loaded, ok := d.modules[module]
	if !ok {
		ptx, err := kernels.PTX(module, d.ptx)
		if err != nil {
			return nil, err
		}
		if err := cu.ModuleLoadData(&loaded, &append(ptx, 0)[0]).while("compiling " + module); err != nil {
			return nil, err
		}
		d.modules[module] = loaded
	}
	if err := cu.ModuleGetFunction(&k.function, loaded, k.name).while("finding the kernel " + k.name); err != nil {
		return nil, err
	}
	if k.sharedBytes == 0 {
		return k, nil
	}
	return k, cu.FuncSetAttribute(k.function, functionDynamicSharedBytes, int32(max(k.sharedBytes, kernels.MostSharedBytes))).while("preparing the kernel " + k.name)
}

func (d *device) launch(l gpu.Launch, mayOverlap bool) error {
	k := l.Kernel.(*kernel)
	config := launchConfig{
		grid: [3]uint32{uint32(l.Grid[0]), uint32(l.Grid[1]), uint32(l.Grid[2])}, block: [3]uint32{uint32(k.threads), 1, 1},
		sharedBytes: uint32(k.sharedBytes), stream: d.stream,
	}
	if mayOverlap && l.Brief && d.ptx == kernels.Overlapped {
		config.attributes, config.attributeCount = &launchAttribute{id: launchMayOverlap, value: [8]uint64{1}}, 1
	}
	arguments := pointerTo(l.Arguments)
	return cu.LaunchKernelEx(&config, k.function, &arguments, 0).while("launching " + k.name)
}

// launchAll lets no kernel start before the first, which follows the table's arrival.
func (d *device) launchAll(launches []gpu.Launch) error {
	for i, l := range launches {
		if err := d.launch(l, i > 0); err != nil {
			return err
		}
	}
	return nil
}

func (d *device) Run(launches []gpu.Launch) error {
	return errors.Join(d.launchAll(launches), d.wait())
}

func (d *device) wait() error { return cu.StreamSynchronize(d.stream).while("running on the GPU") }

// graph implements gpu.Program.
type graph struct {
	*device
	executable handle
	steps      []string // if timed, of each launch
	events     []handle // before the first launch, and after each
}

func (d *device) Record(launches []gpu.Launch, timed bool) (gpu.Program, error) {
	if err := cu.StreamBeginCapture(d.stream, captureThreadLocal).while("starting a graph"); err != nil {
		return nil, err
	}
	g, launchAll := &graph{device: d}, d.launchAll
	if timed {
		launchAll = g.launchTimed
	}
	var recorded handle
	if err := errors.Join(launchAll(launches), cu.StreamEndCapture(d.stream, &recorded).while("ending a graph")); err != nil {
		return nil, err
	}
	defer cu.GraphDestroy(recorded)
	return g, cu.GraphInstantiateWithFlags(&g.executable, recorded, 0).while("building a graph")
}

func (g *graph) launchTimed(launches []gpu.Launch) error {
	err := g.mark()
	for i := 0; i < len(launches) && err == nil; i++ {
		g.steps = append(g.steps, launches[i].Step)
		err = errors.Join(g.launch(launches[i], false), g.mark())
	}
	return err
}

func (g *graph) mark() error {
	var event handle
	if err := cu.EventCreate(&event, 0).while("timing"); err != nil {
		return err
	}
	g.events = append(g.events, event)
	return cu.EventRecordWithFlags(event, g.stream, eventRecordExternal).while("timing")
}

func (g *graph) Run(times map[string]time.Duration) error {
	if err := errors.Join(cu.GraphLaunch(g.executable, g.stream).while("launching a round"), g.wait()); err != nil {
		return err
	}
	for i, step := range g.steps {
		var milliseconds float32
		if err := cu.EventElapsedTime(&milliseconds, g.events[i], g.events[i+1]).while("timing"); err != nil {
			return err
		}
		times[step] += time.Duration(milliseconds * float32(time.Millisecond))
	}
	return nil
}

func (g *graph) Release() {
	cu.GraphExecDestroy(g.executable)
	for _, event := range g.events {
		cu.EventDestroy(event)
	}
}
