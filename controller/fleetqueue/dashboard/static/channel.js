// The tab's one connection to the command: updates come over it, and questions are answered.

const SILENCE_MS = 7000;
const RETRY_MS = 1000;
// Browsers limit WebSockets too, and a followed log costs the manager a connection.
const HIDDEN_MS = 300_000;
const LOST = { code: 0, message: "The fleetqueue dashboard command cannot be reached" };

const questions = new Map();
let socket = null;
let lastId = 0;

// `onUpdate` also learns whether the update is the first, which holds everything.
export function connect(onUpdate, onTrouble) {
  let heardAt = 0;
  let seenAt = Date.now();

  function open() {
    let first = true;
    heardAt = Date.now();
    socket = new WebSocket(`ws://${location.host}/channel`);
    socket.onclose = () => drop("The fleetqueue dashboard command has stopped");
    socket.onmessage = (event) => {
      heardAt = Date.now();
      const message = JSON.parse(event.data);
      if (!message.update) return questions.get(message.id)?.(message);
      onUpdate(message.update, first);
      first = false;
    };
  }

  function drop(cause) {
    socket.onclose = socket.onmessage = null;
    socket.close();
    socket = null;
    for (const take of [...questions.values()]) take({ error: LOST });
    onTrouble(cause);
  }

  function tend() {
    if (!document.hidden) seenAt = Date.now();
    const wanted = Date.now() - seenAt < HIDDEN_MS;
    if (socket && !wanted) drop("Connecting");
    else if (socket && Date.now() - heardAt > SILENCE_MS) drop("The fleetqueue dashboard command does not answer");
    else if (!socket && wanted) open();
  }

  setInterval(tend, RETRY_MS);
  document.addEventListener("visibilitychange", tend);
  open();
}

// Resolves to the last value, or to { error }. After `signal` aborts, it never resolves.
export function ask(question, signal, onValue = () => {}) {
  return new Promise((resolve) => {
    if (signal.aborted) return;
    if (socket?.readyState !== WebSocket.OPEN) return resolve({ error: LOST });
    const id = ++lastId;
    let last;
    const withdraw = () => {
      signal.removeEventListener("abort", withdraw);
      questions.delete(id);
      socket?.send(JSON.stringify({ id }));
    };
    questions.set(id, ({ value, error }) => {
      if (value) return onValue((last = value));
      withdraw();
      resolve(error ? { error } : last);
    });
    signal.addEventListener("abort", withdraw);
    socket.send(JSON.stringify({ id, ...question }));
  });
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// 501 says that a feature is not set up, which asking again does not change.
export const mayPass = ({ code }) => code === 0 || code === 429 || (code >= 500 && code !== 501);

export const sentence = (error) => `${error.message}.${mayPass(error) ? " Retrying." : ""}`;

// Gives each answer to `show`. It asks again after an error that may pass, or `every` milliseconds.
export async function keepAsking(question, signal, show, every = 0) {
  while (!signal.aborted) {
    const answer = await ask(question, signal);
    show(answer);
    const wait = answer.error && mayPass(answer.error) ? 2 * RETRY_MS : every;
    if (!wait) return;
    await pause(wait);
  }
}

// Runs one task at a time. A new `subject` aborts the task of the old one, and "" starts none.
export function latest() {
  let current = "";
  let stop = new AbortController();
  return (subject, start) => {
    if (subject === current) return;
    stop.abort();
    [current, stop] = [subject, new AbortController()];
    if (subject) start(stop.signal);
  };
}
