// Devices as lines and their ports as cells, folded into as many blocks side by side as it takes.

const TOP = 253, SILENT = 254, NOT_COUNTED = 255;  // as in watch/views/page.py
const CELLS = [22, 16, 13, 8, 6, 4, 3, 2, 1], LABELLED = 13, FONT = "11px Inter, system-ui, sans-serif";
const naturally = new Intl.Collator("en", { numeric: true }).compare;

export class HeatMap {
  // Each device has a name, its ports' names, and the row of the first of them.
  constructor(canvas, devices) {
    this.canvas = canvas;
    this.devices = devices.toSorted((a, b) => naturally(a.name, b.name));
    const kinds = [...new Set(devices.map(device => device.ports))];
    const names = [...new Set(kinds.flat())].sort(naturally);
    const most = kinds.reduce((most, ports) => Math.max(most, ports.length), 0);
    // A port keeps its column where another is missing, unless devices name their ports quite differently.
    this.names = names.length <= 1.5 * most ? names : null;
    this.width = this.names ? names.length : most;
    this.columns = new Map(kinds.map(ports => {
      const order = new Map((this.names ?? ports.toSorted(naturally)).map((name, i) => [name, i]));
      return [ports, ports.map(port => order.get(port))];
    }));
    this.lineOf = new Map(this.devices.map((device, line) => [device, line]));
  }

  #fold(room, pen) {
    const count = this.devices.length, tallest = count > 2000 ? 640 : 260;
    const widest = texts => Math.min(130, Math.max(...texts.map(text => pen.measureText(text).width)));
    const label = Math.ceil(widest(this.devices.slice(-300).map(device => device.name))) + 8;
    for (const cell of CELLS) {
      const left = cell >= LABELLED ? label : 0, gap = cell >= LABELLED ? 18 : Math.max(2, cell);
      const pitch = left + this.width * cell + gap, blocks = Math.max(1, Math.floor((room + gap) / pitch));
      const lines = Math.max(Math.ceil(count / blocks), Math.min(count, 8));
      const top = left && this.names ? Math.ceil(widest(this.names)) + 8 : 6;
      this.shape = { cell, left, top, pitch, lines, blocks: Math.ceil(count / lines) };
      if (lines * cell <= tallest && pitch - gap <= room) break;
    }
  }

  // The corner of a cell. `port` counts within the device.
  corner(device, port) {
    const { cell, left, top, pitch, lines } = this.shape, line = this.lineOf.get(device);
    const column = this.columns.get(device.ports)[port];
    return [Math.floor(line / lines) * pitch + left + column * cell, top + (line % lines) * cell];
  }

  at(x, y) {
    const { cell, left, top, pitch, lines } = this.shape, line = Math.floor((y - top) / cell);
    const device = line >= 0 && line < lines && this.devices[Math.floor(x / pitch) * lines + line];
    const port = device ? this.columns.get(device.ports).indexOf(Math.floor((x % pitch - left) / cell)) : -1;
    return port < 0 ? null : { device, port };
  }

  // `levels` has a byte for each row. `marks` are {device, port, isChosen}, of any map.
  draw(levels, marks) {
    const { canvas } = this, pen = canvas.getContext("2d"), room = canvas.parentElement.clientWidth;
    const style = getComputedStyle(canvas), colour = name => style.getPropertyValue(`--${name}`).trim();
    pen.font = FONT;
    this.#fold(room, pen);
    const { cell, top, pitch, lines, blocks } = this.shape, scale = Math.ceil(devicePixelRatio);
    const width = Math.max(room, blocks > 1 ? 0 : pitch - 18), height = top + lines * cell + 6;
    Object.assign(canvas, { width: width * scale, height: height * scale });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    pen.scale(scale, scale);

    // Changing the colour costs more than filling a cell, so cells are drawn level by level.
    const byLevel = Array.from({ length: 256 }, () => []), side = cell > 3 ? cell - 1 : cell;
    for (const device of this.devices)
      for (let port = 0; port < device.ports.length; port++)
        byLevel[levels[device.first + port]].push(...this.corner(device, port));
    pen.strokeStyle = colour("rule");
    byLevel.forEach((corners, level) => {
      pen.fillStyle = level === 0 ? colour("zero") : level === SILENT ? colour("silent")
        : mixed(colour("low"), colour("high"), level / TOP);
      for (let i = 0; i < corners.length; i += 2)
        if (level !== NOT_COUNTED) pen.fillRect(corners[i], corners[i + 1], side, side);
        else if (cell > 3) pen.strokeRect(corners[i] + 0.5, corners[i + 1] + 0.5, side - 1, side - 1);
    });
    if (cell >= LABELLED) this.#label(pen, colour("soft"));
    this.#frame(pen, marks.filter(mark => this.lineOf.has(mark.device)), side, scale, colour);
  }

  // Cells that touch get one frame: each is covered with a larger square, and then the insides are put back.
  #frame(pen, marks, side, scale, colour) {
    if (!marks.length) return;
    const plain = new OffscreenCanvas(this.canvas.width, this.canvas.height);
    plain.getContext("2d").drawImage(this.canvas, 0, 0);
    // One pixel among 100,000 needs a frame that is much larger than it.
    const margin = Math.max(1, Math.ceil(4 - side / 2));
    const square = ({ device, port }, more) =>
      [...this.corner(device, port).map(at => at - more), side + 2 * more, side + 2 * more];
    for (const mark of marks.toSorted((a, b) => a.isChosen - b.isChosen)) {
      pen.fillStyle = colour(mark.isChosen ? "bad" : "ink");
      pen.fillRect(...square(mark, margin + 2));
    }
    for (const inside of marks.map(mark => square(mark, margin))) {
      pen.clearRect(...inside);
      pen.drawImage(plain, ...inside.map(length => length * scale), ...inside);
    }
  }

  #label(pen, colour) {
    const { cell, left, top, pitch, lines, blocks } = this.shape;
    const cut = text => text.length > 24 ? `${text.slice(0, 11)}…${text.slice(-11)}` : text;
    Object.assign(pen, { font: FONT, fillStyle: colour, textBaseline: "middle", textAlign: "right" });
    this.devices.forEach((device, line) => pen.fillText(
      cut(device.name), Math.floor(line / lines) * pitch + left - 6, top + (line % lines + 0.5) * cell, left - 6));
    pen.save();
    pen.rotate(-Math.PI / 2);
    pen.textAlign = "left";
    for (let block = 0; block < blocks; block++)
      this.names?.forEach((name, column) =>
        pen.fillText(cut(name), 5 - top, block * pitch + left + (column + 0.5) * cell, top - 6));
    pen.restore();
  }
}

function mixed(low, high, share) {
  const part = (hex, i) => parseInt(hex.slice(1 + 2 * i, 3 + 2 * i), 16);
  return `rgb(${[0, 1, 2].map(i => Math.round(part(low, i) + (part(high, i) - part(low, i)) * share))})`;
}
