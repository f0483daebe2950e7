//! One reply in the making: a prompt to read, and then either calls or an answer to write.

use super::calls::{self, PastCalls};
use super::draft::Draft;
use super::llama::{Input, WINDOW};
use super::logits::Logits;
use super::prompt::{self, Expected};
use super::sequence::Sequence;
use super::vocabulary::Vocabulary;
use super::{BoxError, grammar, guess};
use crate::model::request::{Reply, Request, ToolChoice};
use crate::{Block, ToolCall};

/// How many tokens of a prompt are read in one step. A cancel takes effect between steps.
const CHUNK: usize = 64;

pub(super) struct Generation {
    request: Request,
    past: PastCalls,
    stage: Stage,
    pub(super) draft: Draft,
    /// What the model has read of the draft, perhaps followed by guesses.
    pub(super) sequence: Sequence,
}

enum Stage {
    /// The first token will tell whether the model calls tools or answers.
    Undecided,
    Calling {
        complete: Vec<ToolCall>,
    },
    Answering {
        streamed_bytes: usize,
    },
}

impl Generation {
    pub(super) fn new(request: Request, vocabulary: &Vocabulary) -> Result<Self, BoxError> {
        let past = PastCalls::of(&request);
        let expected = if past.allows_calls() {
            Expected::CallsOrAnswer
        } else {
            Expected::Answer
        };
        let mut generation = Self {
            draft: Draft::new(prompt::encode(&request, expected, vocabulary)?, &request),
            request,
            past,
            stage: Stage::Undecided,
            sequence: Sequence::default(),
        };
        if expected == Expected::Answer {
            generation.begin_answer(vocabulary)?;
        }
        Ok(generation)
    }

    /// The next chunk of what is unread. The last one is followed by a guess.
    pub(super) fn next_input(&mut self) -> Input<'_> {
        let known = self.draft.tokens();
        let read = self.sequence.reusable_for(known);
        self.sequence.truncate(read);
        let unread = &known[read..];
        let (tokens, scored) = if unread.len() > CHUNK {
            (unread[..CHUNK].to_vec(), 0)
        } else {
            let guess = guess::continuation(known);
            let guess = &guess[..guess.len().min(WINDOW - known.len())];
            ([unread, guess].concat(), 1 + guess.len())
        };
        Input {
            sequence: &mut self.sequence,
            tokens,
            scored,
        }
    }

    /// Writes on with the logits for the last input, as far as its guess was right. Gives the reply
    /// once it is complete.
    pub(super) fn advance(
        &mut self,
        logits: Vec<Logits>,
        vocabulary: &Vocabulary,
        stream: &dyn Fn(&str),
    ) -> Result<Option<Reply>, BoxError> {
        for (logits, length) in logits.into_iter().zip(self.draft.tokens().len()..) {
            // Logits count only if they follow exactly what has been written. A grammar writes
            // several tokens at once, so later logits may fit even if these do not.
            if self.sequence.tokens()[..length] != *self.draft.tokens() {
                continue;
            }
            let reply = match self.stage {
                Stage::Undecided => self.decide(logits, vocabulary, stream)?,
                Stage::Calling { .. } => {
                    self.draft.write(logits, vocabulary)?;
                    self.take_calls(vocabulary)?
                }
                Stage::Answering { .. } => self.write_answer(logits, vocabulary, stream)?,
            };
            if let Some(reply) = reply {
                let read = self.draft.prompt().len() as u64;
                return Ok(Some(reply.tokens(read, self.draft.written().len() as u64)));
            }
        }
        Ok(None)
    }

    fn decide(
        &mut self,
        logits: Logits,
        vocabulary: &Vocabulary,
        stream: &dyn Fn(&str),
    ) -> Result<Option<Reply>, BoxError> {
        let wants_call = logits
            .best()
            .is_some_and(|token| self.opens_a_call(token, vocabulary));
        if !wants_call && !self.request.forces_call() {
            if prompt::ends_with_results(&self.request) {
                return self.ask_for_answer(vocabulary).map(|()| None);
            }
            self.begin_answer(vocabulary)?;
            return self.write_answer(logits, vocabulary, stream);
        }
        let tools = self.request.tools.iter();
        let tools = tools.filter(|tool| match self.request.explicit_choice() {
            Some(ToolChoice::Tool(chosen)) => tool.name == *chosen,
            _ => true,
        });
        self.draft
            .constrain(grammar::calls(&vocabulary.grammars, tools)?);
        self.draft
            .open(&vocabulary.encode(calls::OPEN)?, vocabulary)?;
        self.stage = Stage::Calling {
            complete: Vec::new(),
        };
        self.take_calls(vocabulary)
    }

    /// Takes the calls that have become complete. They end at one that was made before, and if
    /// none is new by then, the model is asked for an answer instead.
    fn take_calls(&mut self, vocabulary: &Vocabulary) -> Result<Option<Reply>, BoxError> {
        let Stage::Calling { complete } = &mut self.stage else {
            return Ok(None);
        };
        let mut is_over = self.draft.is_over();
        for call in calls::parse(self.draft.text())
            .into_iter()
            .skip(complete.len())
        {
            if !self.past.add(&call) {
                is_over = true;
                break;
            }
            complete.push(call);
        }
        if !is_over {
            return Ok(None);
        }
        if !complete.is_empty() || self.request.forces_call() {
            return Ok(Some(Reply {
                truncated: complete.is_empty(),
                content: complete.drain(..).map(Block::Call).collect(),
                ..Reply::default()
            }));
        }
        self.ask_for_answer(vocabulary).map(|()| None)
    }

    /// Starts over, with a prompt that asks for an answer.
    fn ask_for_answer(&mut self, vocabulary: &Vocabulary) -> Result<(), BoxError> {
        let prompt = prompt::encode(&self.request, Expected::Answer, vocabulary)?;
        self.draft = Draft::new(prompt, &self.request);
        self.begin_answer(vocabulary)
    }

    fn begin_answer(&mut self, vocabulary: &Vocabulary) -> Result<(), BoxError> {
        if let Some(schema) = &self.request.output {
            self.draft
                .constrain(grammar::answer(&vocabulary.grammars, schema)?);
        }
        self.stage = Stage::Answering { streamed_bytes: 0 };
        Ok(())
    }

    fn write_answer(
        &mut self,
        mut logits: Logits,
        vocabulary: &Vocabulary,
        stream: &dyn Fn(&str),
    ) -> Result<Option<Reply>, BoxError> {
        if self.request.output.is_none() {
            logits.discourage_repeats(self.draft.written());
            if self.draft.written().is_empty() && !self.request.tools.is_empty() {
                logits.allow_only(|token| !self.opens_a_call(token, vocabulary));
            }
        }
        self.draft.write(logits, vocabulary)?;
        let text = self.draft.text();
        if let Stage::Answering { streamed_bytes } = &mut self.stage
            && *streamed_bytes < text.len()
        {
            stream(&String::from_utf8_lossy(&text[*streamed_bytes..]));
            *streamed_bytes = text.len();
        }
        Ok(self.draft.is_over().then(|| Reply {
            truncated: !self.draft.is_complete(),
            ..Reply::text(String::from_utf8_lossy(text))
        }))
    }

    /// The model sometimes leaves out the tag, and begins with the JSON of a call. Where the answer
    /// is JSON too, only the tag tells them apart.
    fn opens_a_call(&self, token: u32, vocabulary: &Vocabulary) -> bool {
        let piece = vocabulary.piece(token).unwrap_or_default();
        match piece.trim_ascii_start().first() {
            Some(b'<') => true,
            Some(b'[' | b'{') => self.request.output.is_none(),
            _ => false,
        }
    }
}
