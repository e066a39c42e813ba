// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Show the frames that the page holds of a piece, and enlarge one.

/** Fill the window with one of the pictures. The arrow keys go to the others. */
function enlarge(pictures, first) {
  const dialog = byId("enlarged");
  let place = first;
  const [image, caption] = [make("img", { alt: "" }), make("span")];
  const go = (step) => {
    place = (place + step + pictures.length) % pictures.length;
    image.src = pictures[place].src;
    caption.textContent = `${pictures[place].caption} (${place + 1} of ${pictures.length})`;
  };
  const view = make("div.view", image);
  image.onclick = ({ offsetX, offsetY }) => {
    const [x, y] = [offsetX / image.width, offsetY / image.height];
    view.classList.toggle("close");
    view.scrollTo(x * image.width - view.clientWidth / 2, y * image.height - view.clientHeight / 2);
  };
  dialog.onkeydown = ({ key }) => go({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0);
  const steps = pictures.length > 1 && [
    button("‹", () => go(-1), { ariaLabel: "Previous frame" }),
    button("›", () => go(1), { ariaLabel: "Next frame" }),
  ];
  fill(dialog, make("div.controls", caption, steps, button("Close", () => dialog.close())), view);
  go(0);
  dialog.showModal();
}

/** They stand at the end of the file, so that the page need not wait for them. */
async function framesOf(piece) {
  await pageIsRead;
  const { pictures, note } = JSON.parse(byId(`frames-${piece.number}`).textContent);
  const pictureOf = ([time, data]) => ({
    src: `data:image/webp;base64,${data}`,
    caption: time === null ? piece.recording.name : clock(time),
  });
  return { pictures: pictures.map(pictureOf), note };
}

/** All its frames, each of which can be enlarged. They are one stop for Tab. */
function frameGrid(piece) {
  const element = make("div.sample");
  framesOf(piece).then(({ pictures, note }) => {
    const frames = pictures.map(({ src, caption }, n) =>
      button([make("img", { src, alt: "" }), make("span", caption)], () => enlarge(pictures, n), {
        tabIndex: n ? -1 : 0,
        ariaLabel: `Enlarge the frame at ${caption}`,
      }),
    );
    const view = piece.views && `These are of the view ${piece.views[0][0]}.`;
    fill(element, make("div.frames", frames), make("p.note", [note, view].filter(Boolean).join(" ")));
  });
  return element;
}

/** A few of its frames, for its row in a list. They are read once the row is near. */
function frameStrip(piece) {
  const element = make("span.strip");
  const show = async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    const { pictures } = await framesOf(piece);
    const last = pictures.length - 1;
    const few = [...new Set([0, last >> 1, last])].map((n) => pictures[n]).filter(Boolean);
    fill(element, few.map(({ src }) => make("img", { src, alt: "", decoding: "async" })));
    element.hidden = !few.length;
  };
  const watcher = new IntersectionObserver(show, { rootMargin: "200px" });
  watcher.observe(element);
  return element;
}
