// Where on the map a target, or one of its devices, is drawn.

const places = new Map();

export const forgetPlaces = () => places.clear();

/** The element's `way` is set by wires.js: the points from it to the router. */
export function register(element, ...names) {
  for (const name of names) places.set(name, element);
  return element;
}

export const locate = (where, device = "") => places.get(`${where} ${device}`) ?? places.get(where);
