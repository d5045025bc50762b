// The service's key: asked for when it is needed, and forgotten with the tab.

const STORED_AS = "scanside-key";
const dialog = document.querySelector("#key");

const bearing = (key) => (key ? { Authorization: `Bearer ${key}` } : {});

export const keyHeaders = () => bearing(sessionStorage.getItem(STORED_AS));

export const hasKey = () => sessionStorage.getItem(STORED_AS) !== null;

/** Resolves to whether the user gave a key that the service takes. */
export function askForKey() {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "accepted"), { once: true }),
  );
}

async function refusal(key) {
  if (!/^[ -~]+$/.test(key)) return "A key has only plain letters, digits and signs. Copy it again.";
  const response = await fetch("v1/models", { headers: bearing(key) }).catch(() => null);
  if (!response) return "The service does not answer. Check that it is running.";
  return response.status === 401 ? "That is not this service's key." : "";
}

dialog.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const key = event.target.elements.key.value.trim();
  const message = await refusal(key);
  dialog.querySelector(".error").textContent = message;
  if (message) return;
  sessionStorage.setItem(STORED_AS, key);
  event.target.reset();
  dialog.close("accepted");
});
