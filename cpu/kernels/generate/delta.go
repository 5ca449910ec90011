package main

func defineDelta(s *set) {
	s.define("Delta", "state, keys, queries, values, gates []float32", "", func(k *kernel) {
		state, firstValues := k.argument("state"), k.argument("values")
		k.times(k.passes(), moves{state.at(2 * k.width), firstValues.at(2 * k.width)}, func() {
			keys, queries, values, gates := k.argument("keys"), k.argument("queries"), k.copyOf(firstValues), k.argument("gates")
			k.loop(k.length("gates"), 2, moves{keys.at(stride), queries.at(stride), values.at(stride), gates.at(8)}, func() {
				deltaRow(k, state, keys, queries, values, gates)
			})
		})
	})
}

// nextPanel is the size of a panel of state with the usual keys of 128.
const nextPanel = 128 * line

// deltaRow reads the state once to recall the key's value, and once more to write the change and answer the query.
func deltaRow(k *kernel, state, keys, queries, values, gates register) {
	// Even and odd keys have sums of their own, to hide the latency of adding.
	sums, change, decay, x, cell := k.pairs(2), k.pair(), k.vector(), k.pair(), k.vector()
	sweep := func(body func(row, key, query address, sums [2]vector)) {
		k.scope(func() {
			for _, v := range append(sums[0][:], sums[1][:]...) {
				k.setBits(v, 0)
			}
			row, key, query := k.copyOf(state), k.copyOf(keys), k.copyOf(queries)
			k.loop(k.length("state"), 2*panel, moves{row.at(2 * line), key.at(8), query.at(8)}, func() {
				for i := range sums {
					body(row.at(i*line), key.at(4*i), query.at(4*i), sums[i])
				}
			})
			for side := range 2 {
				k.apply(add, sums[0][side], sums[0][side], sums[1][side])
			}
		})
	}
	sweep(func(row, key, _ address, sums [2]vector) {
		k.loadScalar(x[0], key)
		for side, sum := range sums {
			k.load(cell, row.base.at(row.offset+side*k.width), f32)
			k.addScalarProduct(sum, cell, x[0])
		}
	})
	k.splat(decay, gates.at(0))
	k.splat(x[0], gates.at(4))
	for side, recalled := range sums[0] {
		k.load(change[side], values.at(side*k.width), f32)
		k.apply(multiply, recalled, recalled, decay)
		k.apply(subtract, change[side], change[side], recalled)
		k.apply(multiply, change[side], change[side], x[0])
	}
	sweep(func(row, key, query address, sums [2]vector) {
		k.loadScalar(x[0], key)
		k.loadScalar(x[1], query)
		for side, sum := range sums {
			place := row.base.at(row.offset + side*k.width)
			if side*k.width%cacheLine == 0 {
				k.prefetchFar(place.base.at(place.offset + nextPanel))
			}
			k.load(cell, place, f32)
			k.apply(multiply, cell, cell, decay)
			k.addScalarProduct(cell, change[side], x[0])
			k.store(cell, place, f32)
			k.addScalarProduct(sum, cell, x[1])
		}
	})
	k.eachSum(sums[:1], values, k.store)
}
