// "/" goes to the page's search box and Escape leaves it. j and k walk the rows of its table.
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, input:not([type=checkbox])");
  if (event.key === "Escape" && event.target.matches(".search input")) event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const row = event.target.closest("tbody tr");
  if (event.key === "/") {
    event.preventDefault();
    document.querySelector(".search input")?.focus();
  } else if (event.key === "j" || event.key === "k") {
    const next = event.key === "j" ? row?.nextElementSibling : row?.previousElementSibling;
    (row ? next : document.querySelector("tbody tr"))?.querySelector("a")?.focus();
  } else if (event.key === "x") {
    row?.querySelector("input[type=checkbox]")?.click();
  }
});
document.addEventListener("visibilitychange", () => emitEvent("hidden", document.hidden));
