
// The page of `recognize --map` and `serve --web`. content.py describes what it is given.
// Users' text goes in through `make`, as text, and never as markup.
(() => {
  "use strict";

  const COLOURS = ["#1f6fb4", "#e07b1a", "#2a9d4b", "#d62d2d", "#8e55c4", "#8c564b", "#d957ad", "#9a9a12", "#12a5b8", "#263859"];
  const GREY = "#8a94a3";
  const UNFAMILIAR = -1;
  const MOST_LISTED = 300;
  const POLL_MS = 2000;
  const QUIET_SECONDS = 10;
  const FIRST_EPOCH_TIME = 1e8;
  const CLICK_PIXELS = 12;

  const given = JSON.parse(document.getElementById("data").textContent);
  const isLive = !given.overview;
  const byId = (id) => document.getElementById(id);
  const wantedLabels = new Set();
  let overview = given.overview || { labels: [], tracks: [], feeds: [], others: 0 };
  let shown = [];
  let chosen = null; // a track's key
  let answeredAt = Date.now();
  let serverIsQuiet = false;
  let middleLongitude = null; // paths are drawn within half a turn of it, so none spans the globe

  function make(tag, attributes = {}, ...children) {
    const isSvg = ["svg", "polyline", "rect", "line", "text"].includes(tag);
    const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children);
    return element;
  }

  const colourOf = (label) => (label === UNFAMILIAR ? GREY : COLOURS[label] || `hsl(${label * 137.5} 55% 42%)`);
  const nameOf = (label) => (label === UNFAMILIAR ? "unfamiliar" : overview.labels[label]);
  const kindOf = (episode) => (episode.unfamiliar > 0.5 ? UNFAMILIAR : episode.label);
  const percent = (share) => `${Math.round(100 * share)}%`;
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

  function dot(label) {
    const fill = label === UNFAMILIAR ? "white" : colourOf(label);
    return make("span", { class: "dot", style: `color: ${colourOf(label)}; background: ${fill}` });
  }

  function clock(seconds, withDate = false) {
    if (seconds < FIRST_EPOCH_TIME || seconds > 1e11) return `${+seconds.toFixed(1)} s`;
    const moment = new Date(1000 * seconds).toISOString();
    return withDate ? `${moment.slice(0, 10)} ${moment.slice(11, 19)} UTC` : moment.slice(11, 19);
  }

  // The map

  const map = L.map("map", { preferCanvas: true, zoomSnap: 0.25, maxZoom: 18 }).setView([0, 0], 2);
  map.attributionControl.setPrefix("Leaflet");
  L.control.scale().addTo(map);
  if (given.tiles) {
    const credit = make("span", {}, `tiles from ${new URL(given.tiles.replace("{s}.", "")).host}`).outerHTML;
    L.tileLayer(given.tiles, { opacity: 0.6, attribution: credit }).addTo(map);
  }
  const [graticule, trackLayer, chosenLayer] = [0, 1, 2].map(() => L.layerGroup().addTo(map));

  /** Each point's place and label, without those that have no place. */
  function pointsOf(path) {
    const points = [];
    for (let at = 0; at < path.length; at += 3) {
      if (path[at] === null) continue;
      middleLongitude ??= path[at + 1];
      const near = points.length ? points.at(-1).place[1] : middleLongitude;
      const longitude = path[at + 1] - 360 * Math.round((path[at + 1] - near) / 360);
      points.push({ place: [path[at], longitude], label: path[at + 2] });
    }
    return points;
  }

  /** One line for each label, however many tracks there are, since a layer costs more than a point. */
  function drawPaths(layer, paths, weight) {
    const lines = new Map();
    for (const points of paths) {
      let line = null;
      points.forEach(({ place, label }, at) => {
        if (line) line.push(place);
        if (line && label === points[at - 1].label) return;
        if (!lines.has(label)) lines.set(label, []);
        lines.get(label).push((line = [place]));
      });
    }
    for (const [label, parts] of [...lines].sort((a, b) => a[0] - b[0])) {
      const dashArray = label === UNFAMILIAR ? "2 5" : null;
      L.polyline(parts, { color: colourOf(label), weight, opacity: 0.85, dashArray, interactive: false }).addTo(layer);
    }
  }

  function drawTracks() {
    trackLayer.clearLayers();
    const placed = shown.filter((track) => track.points.length);
    drawPaths(trackLayer, placed.map((track) => track.points), 1.5);
    for (const track of placed) {
      const kind = isLive ? kindOf(track.episode) : track.points.at(-1).label;
      const fillColor = kind === UNFAMILIAR ? "white" : colourOf(kind);
      const style = { radius: 3, weight: 1.5, color: colourOf(kind), fillColor, fillOpacity: 1, interactive: false };
      L.circleMarker(track.points.at(-1).place, style).addTo(trackLayer);
    }
  }

  function drawGraticule() {
    graticule.clearLayers();
    const bounds = map.getBounds();
    const [south, west, north, east] = [bounds.getSouth(), bounds.getWest(), bounds.getNorth(), bounds.getEast()];
    const step = [0.001, 0.005, 0.02, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30].find((size) => (east - west) / size < 12) || 90;
    const mark = (line, at, degrees, signs) => {
      L.polyline(line, { color: "#dde2ea", weight: 1, interactive: false }).addTo(graticule).bringToBack();
      const html = make("span", {}, `${+Math.abs(degrees).toFixed(3)}°${signs[+(degrees < 0)]}`);
      const icon = L.divIcon({ html, className: "degrees", iconAnchor: [-3, 0] });
      L.marker(at, { icon, interactive: false, keyboard: false }).addTo(graticule);
    };
    for (let y = Math.ceil(south / step) * step; y < north; y += step) mark([[y, west], [y, east]], [y, west], y, "NS");
    for (let x = Math.ceil(west / step) * step; x < east; x += step) {
      mark([[south, x], [north, x]], [north, x], x - 360 * Math.round(x / 360), "EW");
    }
  }

  function fit(tracks) {
    const places = tracks.flatMap((track) => track.points.map((point) => point.place));
    if (places.length) map.fitBounds(places, { padding: [30, 30], maxZoom: 11, animate: false });
  }

  function trackNear(pixel) {
    let nearest = null;
    let distance = CLICK_PIXELS;
    for (const track of shown) {
      const pixels = track.points.map(({ place }) => map.latLngToContainerPoint(place));
      pixels.forEach((end, at) => {
        const own = L.LineUtil.pointToSegmentDistance(pixel, pixels[at - 1] || end, end);
        if (own < distance) [nearest, distance] = [track, own];
      });
    }
    return nearest;
  }

  // The list

  function kindsOf(track) {
    return (track.detail ? track.detail.episodes : [track.episode]).map(kindOf);
  }

  function filter() {
    const text = byId("search").value.trim().toLowerCase();
    const hasText = (track) => [track.id, track.source, ...kindsOf(track).map(nameOf)].some((own) => own.toLowerCase().includes(text));
    const isWanted = (track) => !wantedLabels.size || kindsOf(track).some((kind) => wantedLabels.has(nameOf(kind)));
    shown = overview.tracks.filter((track) => isWanted(track) && hasText(track));
    drawTracks();
    drawList();
  }

  /** Replace an element's children, and keep the keyboard's place among them. */
  function refill(parent, children) {
    const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
    parent.replaceChildren(...children);
    children.find((child) => child.dataset.key === focused)?.focus({ preventScroll: true });
  }

  function drawLegend() {
    const counts = new Map([...overview.labels.keys(), UNFAMILIAR].map((kind) => [kind, 0]));
    for (const track of overview.tracks) for (const kind of new Set(kindsOf(track))) counts.set(kind, counts.get(kind) + 1);
    const chips = [...counts].map(([kind, count]) => {
      const attributes = { "data-key": nameOf(kind), "aria-pressed": wantedLabels.has(nameOf(kind)) };
      return make("button", attributes, dot(kind), `${nameOf(kind)} ${count}`);
    });
    refill(byId("legend"), chips);
  }

  function drawList() {
    const rows = shown.slice(0, MOST_LISTED).map(({ key, id, source, episode }) => {
      const kind = kindOf(episode);
      const answer = kind === UNFAMILIAR ? `unfamiliar (${nameOf(episode.label)}?)` : nameOf(kind);
      return make(
        "button",
        { "data-key": key, "aria-current": key === chosen },
        make("span", { title: source ? `${id}, from ${source}` : id }, id),
        make("span", { class: kind === UNFAMILIAR ? "unfamiliar" : "" }, dot(kind), answer),
        make("span", { title: "confidence" }, percent(episode.confidence)),
        make("span", { title: `since ${clock(episode.start, true)}` }, clock(episode.start)),
      );
    });
    refill(byId("list"), rows);
    const all = counted(overview.tracks.length, "track");
    const parts = [shown.length < overview.tracks.length ? `${shown.length.toLocaleString("en")} of ${all}` : all];
    if (shown.length > MOST_LISTED) parts.push(`${MOST_LISTED} listed`);
    if (overview.others) parts.push(`${overview.others.toLocaleString("en")} more with no answer${isLive ? " now" : ""}`);
    byId("count").textContent = parts.join("; ");
  }

  function drawNotices() {
    const notices = [];
    const alarm = (text) => notices.push(make("p", { class: "alarm" }, text));
    if (serverIsQuiet) {
      alarm(`The server has been quiet for ${Math.round((Date.now() - answeredAt) / 1000)} s. These tracks are out of date.`);
    }
    for (const { name, state, silence } of serverIsQuiet ? [] : overview.feeds) {
      const quiet = `quiet for ${Math.round(silence)} s`;
      if (state !== "up") alarm(`The feed ${name} is ${state}, and has been ${quiet}.`);
      else if (silence > QUIET_SECONDS) alarm(`The feed ${name} has been ${quiet}.`);
    }
    if (overview.simulated) notices.push(make("p", {}, "Trained on simulated tracks: this says nothing about real aircraft."));
    if (byId("map").hidden) notices.push(make("p", {}, "These tracks have no positions, so there is no map."));
    byId("notices").replaceChildren(...notices);
    document.body.classList.toggle("quiet", serverIsQuiet);
  }

  // The chosen track

  function chart({ times, percentages, unfamiliar }) {
    const [left, right, top, bottom] = [48, 630, 8, 168];
    const [first, last] = [times[0], times.at(-1)];
    const x = (at) => left + ((right - left) * (times[at] - first)) / (last - first || 1);
    const y = (percentage) => bottom - ((bottom - top) * percentage) / 100;
    const svg = make("svg", { viewBox: "0 0 640 190", role: "img", "aria-label": "Each label's probability over time" });
    unfamiliar.forEach((is, at) => {
      const width = Math.max(x(Math.min(at + 1, times.length - 1)) - x(at), 1);
      if (is) svg.append(make("rect", { x: x(at), y: top, width: width + 0.5, height: bottom - top, fill: "#e6e9ee" }));
    });
    for (const level of [0, 50, 100]) {
      svg.append(make("line", { x1: left, x2: right, y1: y(level), y2: y(level), stroke: "#d5dae1" }));
      svg.append(make("text", { x: left - 4, y: y(level) + 4, "text-anchor": "end" }, `${level}%`));
    }
    percentages.forEach((own, label) => {
      const points = own.map((percentage, at) => `${x(at)},${y(percentage)}`);
      const style = { fill: "none", stroke: colourOf(label), "stroke-width": 2, "stroke-linecap": "round" };
      svg.append(make("polyline", { points: [points[0], ...points].join(" "), ...style }));
    });
    svg.append(make("text", { x: left, y: 186 }, clock(first, true)), make("text", { x: right, y: 186, "text-anchor": "end" }, clock(last)));
    return svg;
  }

  function drawDetail(track, detail) {
    chosenLayer.clearLayers();
    byId("detail").hidden = !detail;
    if (detail) {
      const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, ...[cell].flat())));
      const episodes = detail.episodes.map(({ label, start, end, confidence, unfamiliar }) =>
        row("td", [[dot(label), nameOf(label)], clock(start), clock(end), percent(confidence), percent(unfamiliar)]),
      );
      const reasons = `${nameOf(track.episode.label)} rests on ${detail.reasons.join(", ") || "no single feature"}.`;
      byId("detail").replaceChildren(
        make("header", {}, make("h2", {}, track.id), make("button", { "aria-label": "Close" }, "×")),
        make(
          "div",
          {},
          make("h3", {}, "Episodes"),
          make("table", {}, row("th", ["answer", "from", "to", "confidence", "unfamiliar"]), ...episodes),
          make("h3", {}, "Reasons"),
          make("div", {}, reasons),
          make("p", { class: "faint" }, "Reasons describe the model, and not the aircraft."),
        ),
        make("div", {}, make("h3", {}, "Probabilities"), chart(detail)),
      );
      drawPaths(chosenLayer, [pointsOf(detail.path || track.path)], 5);
    }
    map.invalidateSize({ animate: false });
  }

  async function fetched(address) {
    const response = await fetch(address, { signal: AbortSignal.timeout(2 * POLL_MS) });
    if (response.status === 404) return null;
    if (!response.ok) throw new Error(response.statusText);
    return response.json();
  }

  async function showChosen() {
    const key = chosen;
    const track = overview.tracks.find((each) => each.key === key);
    const detail = track && (track.detail || (await fetched(`track.json?${key}`).catch(() => null)));
    if (key === chosen) drawDetail(track, detail);
    return track;
  }

  async function choose(key) {
    chosen = key;
    drawList();
    const track = await showChosen();
    if (!track?.points.length) return;
    const box = L.bounds(track.points.map(({ place }) => map.latLngToContainerPoint(place)));
    const isTiny = box.min.distanceTo(box.max) < CLICK_PIXELS;
    if (isTiny || !map.getBounds().contains(track.points.at(-1).place)) fit([track]);
  }

  // Taking in an overview

  function show() {
    const hadPlaces = middleLongitude !== null;
    for (const track of overview.tracks) track.points = pointsOf(track.path);
    if (isLive) overview.tracks.sort((a, b) => a.id.localeCompare(b.id));
    byId("bundle").textContent = `bundle ${overview.bundle}${isLive ? ", live" : ""}`;
    byId("map").hidden = middleLongitude === null && overview.tracks.length > 0;
    map.invalidateSize({ pan: false });
    if (!hadPlaces) fit(overview.tracks);
    if (byId("map").hidden) chosen ??= overview.tracks[0].key;
    drawLegend();
    filter();
    return showChosen();
  }

  async function poll() {
    const latest = await fetched("tracks.json").catch(() => null);
    serverIsQuiet = !latest;
    if (latest) {
      [overview, answeredAt] = [latest, Date.now()];
      await show();
    }
    drawNotices();
    setTimeout(poll, POLL_MS);
  }

  function onButton(id, action) {
    byId(id).addEventListener("click", ({ target }) => target.closest("button") && action(target.closest("button").dataset.key));
  }

  onButton("list", choose);
  onButton("detail", () => choose(null));
  onButton("legend", (name) => {
    if (!wantedLabels.delete(name)) wantedLabels.add(name);
    drawLegend();
    filter();
  });
  byId("search").addEventListener("input", filter);
  map.on("click", ({ containerPoint }) => choose(trackNear(containerPoint)?.key ?? null));
  map.on("moveend", drawGraticule);
  drawGraticule();
  if (isLive) poll();
  else show().then(drawNotices);
})();
