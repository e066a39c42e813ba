// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Play a piece from its file or URL, or say why a browser cannot.

const UNPLAYED = /\.(avi|asf|wmv|flv|ts|m2ts?|mts|mpe?g|m2v|vob|mxf|dv|h?26[45]|hevc|y4m|wma|ac3|amr|heic|heif|tiff?|jp2)$/i;
const CANNOT_SEEK = "Its server or its format does not allow seeking.";
const TOO_SHORT = "The file ends before this piece, so it may have changed.";
const fragmentOf = (path) => (isUrl(path) ? (path.match(/#.*/s)?.[0] ?? "") : "");

/** Why there is no use in trying it, if that is so. */
function whyUnplayable(path, recording) {
  if (recording.camera) return "It came from a live camera, and its recording was not kept.";
  if (!path) return "Its row names no file.";
  if (/[#&]track=/.test(fragmentOf(path))) {
    return "It is one track of a file, and a browser might show another.";
  }
  if (/[#&]bytes=/.test(fragmentOf(path))) {
    return "It is a range of bytes in another file, which a browser cannot open.";
  }
  if (isUrl(path) && !/^(https?|file):/i.test(path)) {
    return `A browser cannot read ${path.split(":")[0]}:// addresses.`;
  }
  if (!/^https?:/i.test(path) && location.protocol !== "file:") {
    return "A page from a server may not read your files. Save this page, and open the copy.";
  }
  return "";
}

/** Browsers do not tell a missing file from one that they cannot decode. */
function whyFailed(path) {
  const suffix = fileName(path).match(UNPLAYED)?.[0];
  if (suffix) return `This browser cannot play ${suffix} files.`;
  if (/\.tar\//i.test(path)) return "It lies in a tar archive, which a browser cannot open.";
  return /^https?:/i.test(path)
    ? "The URL gave nothing that this browser can play. It may be out of reach, or need " +
        "credentials, which the report does not hold."
    : "The file is not at this path on this machine, or this browser cannot decode it.";
}

function urlOf(path) {
  if (isUrl(path)) return path.replace(/#.*/s, "");
  return `file://${path.split("/").map(encodeURIComponent).join("/")}`;
}

const next = (media, event) =>
  new Promise((done) => media.addEventListener(event, done, { once: true }));

/** The time of a video's first picture on the browser's clock. A piece's times count from it. */
async function firstPicture(video) {
  if (!video.requestVideoFrameCallback) return next(video, "loadeddata").then(() => video.currentTime);
  return new Promise((done) => video.requestVideoFrameCallback((_, frame) => done(frame.mediaTime)));
}

/** Seek, and say whether it got there. If a clock begins late, the duration grows as it is read. */
async function reach(media, time) {
  for (let known = -1; media.duration > known; ) {
    known = media.duration;
    media.currentTime = time;
    await next(media, "seeked");
    if (known > time && media.currentTime > time - 0.25) return true;
    if (media.duration <= known) {
      await Promise.race([next(media, "durationchange"), new Promise((done) => setTimeout(done, 500))]);
    }
  }
  return false;
}

// A seek to a frame's very time may round down to the frame before it.
const NUDGE = 0.001;

/** Controls that reach the piece's own range, and nothing else of its file. */
function rangeControls(media, origin, [start, end]) {
  const [first, last] = [origin + start, end > start ? origin + end : Infinity];
  const seek = (time) => (media.currentTime = clamp(time, first + NUDGE, last - 2 * NUDGE));
  const isAtEnd = () => media.ended || media.currentTime >= last - 0.01;
  const toggle = () => {
    if (!media.paused) return media.pause();
    if (isAtEnd()) seek(first);
    media.play().catch(() => {});
  };
  const play = button("Play", toggle, { className: "play" });
  const slider = make("input", { type: "range", min: first, step: "any" });
  slider.ariaLabel = "Time in the piece";
  slider.oninput = () => seek(slider.valueAsNumber);
  const time = make("span.note");
  // Playing runs a little past the end, and Chromium may paint that frame after the seek back.
  // A second seek, from rest, replaces it. One to the same time would be ignored.
  const stopAtEnd = async () => {
    media.pause();
    seek(last - 3 * NUDGE);
    await next(media, "seeked");
    if (media.paused && isAtEnd()) seek(last);
  };
  const follow = () => {
    // The browser pauses by itself if it runs on into the end of the file.
    if (media.currentTime >= (media.paused ? last : last - 0.01)) stopAtEnd();
    slider.max = [last, media.duration, media.currentTime].find(Number.isFinite);
    slider.value = media.currentTime;
    time.textContent = clock(Math.max(0, media.currentTime - origin), 1);
    play.textContent = media.paused ? "Play" : "Pause";
  };
  const followClosely = () => {
    follow();
    if (!media.paused) requestAnimationFrame(followClosely);
  };
  Object.assign(media, { ontimeupdate: follow, onpause: follow, onplay: followClosely });
  media.onclick = toggle;
  follow();
  const controls = make("div.controls", play, slider, time);
  if (media.videoWidth && document.fullscreenEnabled) {
    const enlarge = () =>
      document.fullscreenElement ? document.exitFullscreen() : controls.parentNode.requestFullscreen();
    controls.append(button("Enlarge", enlarge));
  }
  return controls;
}

class Player {
  constructor(recording, path, span) {
    Object.assign(this, { recording, path, span, element: make("div.player") });
    /** By path, the copies that the reader has chosen. */
    recording.copies ??= new Map();
    const why = whyUnplayable(path, recording);
    if (recording.copies.has(path)) this.load(recording.copies.get(path));
    else if (why) this.refuse(why);
    else if (!/^https?:/i.test(path)) this.load(urlOf(path));
    else {
      const fetch = () => this.load(urlOf(path), true);
      fill(this.element, make("div.blank", button("Play from its URL", fetch)));
    }
  }

  refuse(why) {
    const { recording } = this;
    const chooser = make("input", { type: "file", hidden: true });
    chooser.onchange = () => {
      recording.copies.set(this.path, URL.createObjectURL(chooser.files[0]));
      this.load(recording.copies.get(this.path));
    };
    const takesCopy = this.path && !recording.camera && !/track=/.test(fragmentOf(this.path));
    const offer = takesCopy && [button("Choose a copy of the file", () => chooser.click()), chooser];
    fill(this.element, make("div.blank", make("p.why", `It cannot be played here. ${why}`), offer));
  }

  async load(src, atOnce = false) {
    const { recording, span } = this;
    const why = src.startsWith("blob:") ? "This browser cannot decode the copy." : whyFailed(this.path);
    const onerror = () => this.refuse(why);
    if (recording.media === "image") {
      const image = make("img", { src, onerror, alt: "The photo" });
      image.onclick = () => enlarge([{ src, caption: recording.name }], 0);
      return fill(this.element, image);
    }
    const isVideo = recording.media !== "audio";
    const media = make(isVideo ? "video" : "audio", { preload: "auto", playsInline: true, onerror });
    const origin = isVideo ? firstPicture(media) : 0;
    fill(this.element, make("div.screen.loading", Object.assign(media, { src })));
    await next(media, "loadedmetadata");
    if (isVideo && !media.videoWidth) return this.refuse("This browser cannot decode its pictures.");
    const first = (await origin) + (span?.[0] ?? 0);
    if (span?.[0] && !(await reach(media, first + NUDGE))) {
      return this.refuse(media.duration > first + NUDGE ? CANNOT_SEEK : TOO_SHORT);
    }
    const controls = rangeControls(media, await origin, span ?? [0, 0]);
    media.parentNode.append(controls);
    media.parentNode.classList.remove("loading");
    if (atOnce && media.isConnected) controls.firstChild.click();
  }
}

/** A player for each of its cameras. */
function playersOf(piece) {
  const { path, now } = piece.recording;
  const views = piece.views ?? [["", path, 0]];
  return views.map(([name, own, offset]) => {
    const span = piece.span?.map((time) => Math.max(0, time + offset));
    const { element } = new Player(piece.recording, own === path ? (now ?? path) : own, span);
    return make("figure", element, name && make("figcaption", name));
  });
}
