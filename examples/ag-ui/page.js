// The script of index.html, which says how to run it.

import { HttpAgent, randomUUID } from "@ag-ui/client";

/** @import { Interrupt, Message, ResumeEntry, RunFinishedOutcome } from "@ag-ui/client" */

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (element(id));

const SET_BACKGROUND = {
  name: "set_background",
  description: "Sets the background of the page to a CSS colour.",
  parameters: { type: "object", properties: { color: { type: "string" } }, required: ["color"] },
};

/** @param {{color: string}} input */
function setBackground({ color }) {
  if (!CSS.supports("color", color)) return "That is no CSS colour.";
  document.body.style.backgroundColor = color;
  return `The background is now ${color}.`;
}

/**
 * Draws all the messages anew, since the server takes back the half reply of an agent that is restarted.
 * @param {readonly Readonly<Message>[]} messages
 */
function show(messages) {
  const spoken = messages.filter(({ role, content }) => content && (role === "user" || role === "assistant"));
  const paragraphs = spoken.map((message) => {
    const paragraph = document.createElement("p");
    paragraph.className = message.role;
    paragraph.textContent = `${("name" in message && message.name) || message.role}: ${message.content}`;
    return paragraph;
  });
  element("messages").replaceChildren(...paragraphs);
}

/**
 * Asks the user for an approval, which is the only kind of interrupt that this team has.
 * @param {Interrupt} interrupt
 * @returns {Promise<ResumeEntry>}
 */
async function decide(interrupt) {
  const dialog = /** @type {HTMLDialogElement} */ (element("approval"));
  element("request").textContent = interrupt.message ?? interrupt.reason;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return { interruptId: interrupt.id, status: "resolved", payload: { approved: dialog.returnValue === "approve" } };
}

const agent = new HttpAgent({ url: "" });
agent.subscribe({
  onMessagesChanged: ({ messages }) => show(messages),
  onRunErrorEvent: ({ event }) => void (element("problem").textContent = event.message),
});

/** Runs the agent, and again whenever it stops for an approval or for the page's tool. */
async function run() {
  const resume = [];
  for (const interrupt of agent.pendingInterrupts) resume.push(await decide(interrupt));

  /** @type {RunFinishedOutcome | undefined} */
  let outcome;
  await agent.runAgent(
    { tools: [SET_BACKGROUND], resume },
    { onRunFinishedEvent: ({ event }) => void (outcome = event.outcome) },
  );

  const pending = (outcome?.type === "success" && outcome.pendingToolCallIds) || [];
  const calls = agent.messages.flatMap((message) => (message.role === "assistant" && message.toolCalls) || []);
  for (const call of calls.filter(({ id }) => pending.includes(id))) {
    const content = setBackground(JSON.parse(call.function.arguments));
    agent.addMessage({ id: randomUUID(), role: "tool", toolCallId: call.id, content });
  }
  if (outcome?.type === "interrupt" || pending.length > 0) await run();
}

element("chat").addEventListener("submit", async (event) => {
  event.preventDefault();
  agent.url = new URL("/ag-ui", field("server").value).href;
  agent.headers = { Authorization: `Bearer ${field("token").value}` };
  agent.addMessage({ id: randomUUID(), role: "user", content: field("prompt").value });
  field("prompt").value = element("problem").textContent = "";
  field("controls").disabled = true;
  try {
    await run();
  } catch (error) {
    element("problem").textContent = `${error}. Check the address, the token and the server's --allow-origin.`;
  }
  field("controls").disabled = false;
  field("prompt").focus();
});
