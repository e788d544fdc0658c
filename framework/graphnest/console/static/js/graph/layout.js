// Coordinates for a layered graph. `along` is the direction of flow, and `across` runs within a layer.

import { layered, mean, sweep } from "./layers.js";

const MARGIN = 20;
const LOOP = 34;

/** Nodes have an `id`, a `width` and a `height`. Gives them centres, and gives the edges SVG paths. */
export function layout(nodes, edges, { sideways = false } = {}) {
  const { layers, links } = layered(nodes, edges);
  const vertices = layers.flat();
  for (const vertex of vertices) {
    const { width = 0, height = 0 } = vertex.node ?? {};
    [vertex.breadth, vertex.depth] = sideways ? [height, width] : [width, height];
    vertex.room = vertex.breadth + (vertex.out?.some((link) => link.to === vertex) ? 2 * LOOP : 0);
  }
  const extent = [spread(layers, sideways ? 14 : 32), stack(layers, sideways ? 64 : 52)];
  const point = (across, along) => (sideways ? [along, across] : [across, along]);
  const [width, height] = point(...extent);
  assignPorts(links);
  return {
    width,
    height,
    nodes: vertices
      .filter((vertex) => vertex.node)
      .map(({ node, across, along }) => ({ ...node, centre: point(across, along) })),
    edges: links.map((link) => ({
      ...link.edge,
      ...(link.from === link.to ? loop(link.from, point) : curve(link, point)),
    })),
  };
}

function stack(layers, gap) {
  let start = MARGIN;
  for (const layer of layers) {
    const band = Math.max(...layer.map((vertex) => vertex.depth));
    for (const vertex of layer) Object.assign(vertex, { along: start + band / 2, band });
    start += band + gap;
  }
  return start - gap + MARGIN;
}

function spread(layers, gap) {
  for (const layer of layers)
    pack(
      layer,
      layer.map(() => 0),
      gap,
    );
  sweep(layers, (layer, side) =>
    pack(
      layer,
      layer.map((v) => mean(v[side].map((each) => each.across)) ?? v.across),
      gap,
    ),
  );
  const vertices = layers.flat();
  const least = vertices.reduce((found, v) => Math.min(found, v.across - v.room / 2), Infinity);
  for (const vertex of vertices) vertex.across += MARGIN - least;
  return vertices.reduce((found, v) => Math.max(found, v.across + v.room / 2), 0) + MARGIN;
}

/** Moves each vertex as near to its wish as order and gaps allow: neighbours that collide move as one block. */
function pack(layer, wishes, gap) {
  const blocks = [];
  let offset = 0;
  layer.forEach((vertex, at) => {
    vertex.offset = offset + vertex.room / 2;
    offset += vertex.room + gap;
    let block = { sum: wishes[at] - vertex.offset, members: [vertex] };
    while (blocks.length && shift(blocks.at(-1)) > shift(block)) {
      const before = blocks.pop();
      block = { sum: before.sum + block.sum, members: [...before.members, ...block.members] };
    }
    blocks.push(block);
  });
  for (const block of blocks) for (const vertex of block.members) vertex.across = shift(block) + vertex.offset;
}

const shift = (block) => block.sum / block.members.length;

/** Edges that share a node's side fan out along it, in the order of where they go. */
function assignPorts(links) {
  const straight = links.filter((link) => link.route.length > 1);
  for (const [port, end, next] of [
    ["exit", 0, 1],
    ["entry", -1, -2],
  ]) {
    for (const [vertex, shared] of Map.groupBy(straight, (link) => link.route.at(end))) {
      shared.sort((a, b) => a.route.at(next).across - b.route.at(next).across || a.isBack - b.isBack);
      const pitch = Math.min(26, (vertex.breadth * 0.7) / shared.length);
      shared.forEach((link, at) => (link[port] = vertex.across + (at - (shared.length - 1) / 2) * pitch));
    }
  }
}

/** The path is straight within a layer's band, and bends only in the gaps between layers. */
function curve({ route, exit, entry, isBack }, point) {
  const stops = route.flatMap(({ across, along, depth, band }, at) => {
    if (at === 0)
      return [
        [exit, along + depth / 2],
        [exit, along + band / 2],
      ];
    if (at === route.length - 1)
      return [
        [entry, along - band / 2],
        [entry, along - depth / 2],
      ];
    return [
      [across, along - band / 2],
      [across, along + band / 2],
    ];
  });
  if (isBack) stops.reverse();
  const bends = stops.slice(1).map(([across, along], at) => {
    const [fromAcross, fromAlong] = stops[at];
    const middle = (fromAlong + along) / 2;
    return along === fromAlong ? "" : `C${point(fromAcross, middle)} ${point(across, middle)} ${point(across, along)}`;
  });
  const labelAt = point((stops[1][0] + stops[2][0]) / 2, (stops[1][1] + stops[2][1]) / 2);
  return { path: `M${point(...stops[0])}${bends.join("")}`, labelAt };
}

function loop({ across, along, breadth }, point) {
  const side = across + breadth / 2;
  const [out, back] = [point(side + LOOP, along - 24), point(side + LOOP, along + 24)];
  return {
    path: `M${point(side, along - 8)}C${out} ${back} ${point(side, along + 8)}`,
    labelAt: point(side + LOOP, along - 22),
  };
}
