// Polling. The next request starts only after the previous response is rendered, so requests never queue.
const REQUEST_TIMEOUT_MS = 4000;
const RETRY_DELAY_MS = 1000;
const DISABLED_CHECK_INTERVAL_MS = 200;

const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/**
 * Call `onResponse` with each JSON body or, if a request fails, with null and the server's `{ message }`, if any.
 * A hidden page sends no requests. Status 401 opens the sign-in page, unless an "unauthorized" listener cancels that.
 */
export async function pollEndpoint(getUrl, onResponse, { intervalMs = 0, isEnabled = () => true } = {}) {
  for (;;) {
    if (document.hidden || !isEnabled()) {
      await sleep(DISABLED_CHECK_INTERVAL_MS);
      continue;
    }
    let message;
    try {
      const response = await fetch(getUrl(), { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
      if (response.status === 401 && dispatchEvent(new Event("unauthorized", { cancelable: true }))) {
        return location.assign("/sign-in");
      }
      if (!response.ok) throw new Error((message = (await response.json()).error));
      await onResponse(await response.json());
      if (intervalMs) await sleep(intervalMs);
    } catch {
      await onResponse(null, { message });
      await sleep(RETRY_DELAY_MS);
    }
  }
}

/** Draw `jpegBase64`. Without one, clear the canvas, so that a stale image does not appear live. */
export async function drawJpeg(canvas, jpegBase64) {
  const context = canvas.getContext("2d");
  canvas.parentElement.classList.toggle("blank", !jpegBase64);
  if (!jpegBase64) return context.clearRect(0, 0, canvas.width, canvas.height);
  const binaryString = atob(jpegBase64);
  const bytes = new Uint8Array(binaryString.length).map((_, index) => binaryString.charCodeAt(index));
  const bitmap = await createImageBitmap(new Blob([bytes]));
  if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
    [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
  }
  context.drawImage(bitmap, 0, 0);
  bitmap.close();
}

/** Set the text of `element` only if it differs, because a screen reader announces every write. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
