package yamlin

import (
	"encoding/json"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"
	"pgregory.net/rapid"
)

// The skim must refuse a list that is too long however it is written, and never one that is not.
func TestSkimAgreesWithTheParser(t *testing.T) {
	text := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", " ", ",", "[", "]", "{", "#", ": ", "- ", "'", `"`, `\`, "\n", "|", "&", "list"}), 0, 6),
		func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		const most = 4
		items := make([]any, rapid.SampledFrom([]int{0, most, most + 2}).Draw(t, "items"))
		for i := range items {
			items[i] = text.Draw(t, "item")
			if rapid.Bool().Draw(t, "nested") {
				items[i] = map[string]any{"name": items[i], "other": rapid.SliceOfN(text, 0, 8).Draw(t, "other")}
			}
		}
		value := map[string]any{"a": text.Draw(t, "before"), "node": map[string]any{"list": items, "z": []int{1, 2, 3, 4, 5, 6}}}
		var document yaml.Node
		if document.Encode(value) != nil {
			t.Skip("the encoder cannot read its own text")
		}
		block, _ := yaml.Marshal(&document)
		document.Style = yaml.FlowStyle
		flow, _ := yaml.Marshal(&document)
		compact, _ := json.Marshal(value)
		for _, data := range [][]byte{block, flow, compact} {
			if refusal := skim(data, ListLimits{"list": {most, 100}}); (refusal != nil) != (len(items) > most) {
				t.Fatalf("got %v for:\n%s", refusal, data)
			}
		}
	})
}

func FuzzSkim(f *testing.F) {
	f.Add([]byte("a:\n- &x {b: 'c''', \"d\":[1, 2]} # e\n- |\n  f\nlist: [*x]\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if refusal := skim(data, ListLimits{"list": {100, 100}}); refusal != nil && len(data) < MaxDepth {
			t.Errorf("got %v", refusal)
		}
	})
}
