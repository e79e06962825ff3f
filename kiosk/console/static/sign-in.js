// /sign-in#TOKEN signs in a screen that has no keyboard. Browsers never send a URL's fragment to the server.
function submitFragmentToken() {
  const token = location.hash.slice(1);
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.querySelector("form");
  form.elements.token.value = token;
  form.submit();
}

addEventListener("hashchange", submitFragmentToken);
submitFragmentToken();
