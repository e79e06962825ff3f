import { drawJpeg, pollEndpoint, setText } from "./stream.js";

const OFFLINE_SCREEN = { show: "out_of_service", title: "Out of service", text: "Please use another way in" };
const COOKIE_RENEWAL_INTERVAL_MS = 3600_000;
const MAX_LARGE_TEXT_LENGTH = 36;
const $ = (selector) => document.querySelector(selector);
let lastRenewalMs = -Infinity;

// Browsers expire a cookie after 400 days unless it is set again.
function getPollUrl() {
  if (performance.now() - lastRenewalMs < COOKIE_RENEWAL_INTERVAL_MS) return "/api/door";
  lastRenewalMs = performance.now();
  return "/api/door?renew=1";
}

pollEndpoint(getPollUrl, async (body) => {
  const screen = body ?? OFFLINE_SCREEN;
  $("#screen").dataset.show = screen.show;
  setText($("#title"), screen.title);
  setText($("#text"), screen.text);
  $("#text").classList.toggle("long", screen.text.length > MAX_LARGE_TEXT_LENGTH);
  await drawJpeg($("canvas"), screen.color);
});
