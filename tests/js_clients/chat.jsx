// A chat page on `useStream`. The query string holds the service's URL, the headers, and the options under test.
import { useState } from "react";
import { createRoot } from "react-dom/client";
import { useStream } from "@langchain/langgraph-sdk/react";

const query = new URLSearchParams(location.search);
const { hook, submit } = JSON.parse(query.get("options"));

function remember(threadId) {
  query.set("thread", threadId);
  history.replaceState(null, "", `?${query}`);
}

function Chat() {
  const [threadId, setThreadId] = useState(query.get("thread"));
  const [text, setText] = useState("");
  const stream = useStream({ ...hook, assistantId: "agent", threadId, onThreadId: (id) => (remember(id), setThreadId(id)) });
  const send = (options) => stream.submit({ messages: [{ type: "human", content: text }] }, { ...submit, ...options });
  window.client = stream.client;

  function Controls({ message }) {
    const { firstSeenState, branch, branchOptions } = stream.getMessagesMetadata(message) ?? {};
    const checkpoint = firstSeenState?.parent_checkpoint;
    const other = branchOptions?.find((each) => each !== branch);
    return (
      <>
        {message.type === "human" && <button onClick={() => send({ checkpoint })}>Edit</button>}
        {message.type === "ai" && <button onClick={() => stream.submit(undefined, { ...submit, checkpoint })}>Retry</button>}
        {other && <button onClick={() => stream.setBranch(other)}>Other branch</button>}
      </>
    );
  }

  return (
    <main>
      <input value={text} onChange={(event) => setText(event.target.value)} />
      <button onClick={() => send()}>Send</button>
      <button onClick={() => stream.stop()}>Stop</button>
      <button onClick={() => stream.submit(undefined, { ...submit, command: { resume: text } })}>Answer</button>
      <p id="status">{stream.error ? `error: ${stream.error.message ?? stream.error}` : stream.isLoading ? "busy" : "idle"}</p>
      <p id="question">{stream.interrupt?.value?.question}</p>
      {stream.messages.map((message) => (
        <div key={message.id}>
          {message.content && <span className="message">{message.content}</span>}
          {Controls({ message })}
        </div>
      ))}
    </main>
  );
}

createRoot(document.body.appendChild(document.createElement("div"))).render(<Chat />);
