// Puts a directed graph into ordered layers. An edge that closes a cycle is laid out backwards.

const SWEEPS = 8;

/** Gives `layers` of vertices, and for each edge the `route` of vertices that it passes, from the upper end. */
export function layered(nodes, edges) {
  const vertices = new Map(nodes.map((node) => [node.id, { node, rank: 0, out: [], above: [], below: [] }]));
  const links = edges.map((edge) => ({ edge, from: vertices.get(edge.source), to: vertices.get(edge.target) }));
  for (const link of links) link.from.out.push(link);
  rank(acyclicOrder([...vertices.values()]));
  const layers = [];
  const place = (vertex) => (layers[vertex.rank] ??= []).push(vertex);
  vertices.forEach(place);
  for (const link of links) link.route = route(link, place);
  return { layers: untangled(layers.filter(Boolean)), links };
}

/** A depth-first walk marks the links that point back; without them, the result is in topological order. */
function acyclicOrder(vertices) {
  const [open, done] = [new Set(), new Set()];
  const visit = (vertex) => {
    if (done.has(vertex)) return;
    open.add(vertex);
    for (const link of vertex.out) {
      link.isBack = open.has(link.to);
      if (!link.isBack) visit(link.to);
    }
    open.delete(vertex);
    done.add(vertex);
  };
  vertices.forEach(visit);
  return [...done].reverse();
}

function rank(ordered) {
  for (const vertex of ordered) {
    for (const link of vertex.out) if (!link.isBack) link.to.rank = Math.max(link.to.rank, vertex.rank + 1);
  }
  const deepest = Math.max(0, ...ordered.filter(({ node }) => !node.isLast).map((vertex) => vertex.rank));
  for (const vertex of ordered) if (vertex.node.isLast) vertex.rank = deepest + 1;
}

/** A long edge gets a vertex in each layer that it crosses, which keeps it clear of nodes. */
function route({ from, to, isBack }, place) {
  if (from === to) return [from];
  const [upper, lower] = isBack ? [to, from] : [from, to];
  const passed = Array.from({ length: lower.rank - upper.rank - 1 }, (_, at) => ({
    rank: upper.rank + at + 1,
    above: [],
    below: [],
  }));
  passed.forEach(place);
  const chain = [upper, ...passed, lower];
  chain.slice(1).forEach((vertex, at) => {
    vertex.above.push(chain[at]);
    chain[at].below.push(vertex);
  });
  return chain;
}

/** Sorting each layer by its neighbours' mean position, down and up in turn, removes most crossings. */
function untangled(layers) {
  const number = (layer) => layer.forEach((vertex, at) => (vertex.order = (at + 0.5) / layer.length));
  layers.forEach(number);
  sweep(layers, (layer, side) => {
    for (const vertex of layer) vertex.order = mean(vertex[side].map((each) => each.order)) ?? vertex.order;
    number(layer.sort((a, b) => a.order - b.order));
  });
  return layers;
}

/** Visits the layers upwards and downwards in turn, with the side from which the sweep comes. */
export function sweep(layers, visit) {
  for (let turn = 0; turn < SWEEPS; turn++) {
    for (const layer of turn % 2 ? layers : layers.toReversed()) visit(layer, turn % 2 ? "above" : "below");
  }
}

export const mean = (numbers) => (numbers.length ? numbers.reduce((a, b) => a + b) / numbers.length : null);
