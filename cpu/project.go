package cpu

import "twofold/models"

// project runs a models.Project.
type project struct {
	source
	products []product
	finish   models.Finish
	outputs  int
}

func newProject(s *models.Project, b *builder) *project {
	p := &project{source: source{cols: s.Parts[0].Cols, norm: newNorm(s.Norm)}, finish: s.Finish}
	var parts []*matrix
	for _, part := range s.Parts {
		x := product{matrix: b.add(part), column: p.outputs, add: s.Finish == models.Add}
		if s.Bias != nil {
			x.bias = paddedCopy(s.Bias[p.outputs:][:part.Rows])
		}
		parts, p.products, p.outputs = append(parts, x.matrix), append(p.products, x), p.outputs+part.Rows
	}
	if s.Finish == models.Gate {
		p.products, p.outputs = []product{{gate: parts[0], matrix: parts[1]}}, parts[1].rows
	}
	p.forms = formsFor(parts...)
	b.needInput(maxRows, p.cols)
	b.needPassed(maxRows, p.outputs)
	return p
}

func (p *project) run(r *round) {
	s, to := p.source, r.residual
	if s.from, s.rows = r.passed, r.rows; p.norm != nil {
		s.from = r.residual
	}
	if p.finish != models.Add {
		to = r.pass(p.outputs)
	}
	for _, x := range p.products {
		x.rows, x.to = r.rows, to
		r.products.add(x)
	}
	r.products.run(r.team, s)
}
