//! `motemq pub --lines`: publishes each line in order, and waits while the broker has no room.
//!
//! Many lines are on their way at once. Each asks to be refused unless the one before it was
//! accepted, so after a refusal none has overtaken the refused line, and all can be sent again.

use std::collections::VecDeque;
use std::time::Duration;

use motemq_client::{Client, Error, Pending};
use motemq_wire::{Code, PUBLISH_WINDOW};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Stdin, stdin};
use tokio::time::Instant;

use super::{Args, MAX_MESSAGE_BYTES, READ_BYTES, publish, unreadable};
use crate::cli::Outcome;
use crate::cli::connection::notice;

/// No further line is sent while the unconfirmed ones hold this much.
const WINDOW_BYTES: usize = 8 << 20;
/// The wait after a refusal doubles from the first of these to the second.
const MIN_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_secs(1);
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);
/// What a message counts against a quota, beyond its topic and payload.
const QUOTA_OVERHEAD: usize = 40;

/// Stops at the first line that fails for good, once the lines before it are confirmed.
pub async fn publish_all(client: &Client, args: &Args) -> Outcome {
    let mut lines = Lines {
        client,
        args,
        input: Input {
            reader: BufReader::with_capacity(READ_BYTES, stdin()),
            line: Vec::new(),
            count: 0,
        },
        end: None,
        refused: VecDeque::new(),
        sent: VecDeque::new(),
        sent_bytes: 0,
        window: PUBLISH_WINDOW.into(),
        delay: MIN_DELAY,
        noticed_at: None,
    };
    lines.run().await?;
    client.flush().await?;
    lines.end.unwrap_or(Ok(()))
}

struct Lines<'a> {
    client: &'a Client,
    args: &'a Args,
    input: Input,
    /// Why no more input is read, if so.
    end: Option<Outcome>,
    /// The lines to send again, before any new one.
    refused: VecDeque<Line>,
    sent: VecDeque<(Line, Pending)>,
    sent_bytes: usize,
    /// How many lines may be unconfirmed. It starts from one after a refusal, and grows with each
    /// confirm.
    window: usize,
    delay: Duration,
    noticed_at: Option<Instant>,
}

struct Line {
    number: u64,
    text: Vec<u8>,
}

struct Input {
    reader: BufReader<Stdin>,
    /// What has been read of the next line.
    line: Vec<u8>,
    count: u64,
}

impl Lines<'_> {
    async fn run(&mut self) -> Outcome {
        loop {
            let has_room = self.sent.len() < self.window && self.sent_bytes < WINDOW_BYTES;
            if let Some(line) = self.refused.pop_front_if(|_| has_room) {
                self.send(line).await;
                continue;
            }
            let awaits_confirm = !self.sent.is_empty();
            let oldest = async { (&mut self.sent[0].1).await };
            tokio::select! {
                biased;
                answer = oldest, if awaits_confirm => self.handle_answer(answer.map(drop)).await?,
                read = self.input.next(), if has_room && self.end.is_none() => match read {
                    Ok(Some(line)) => self.send(line).await,
                    Ok(None) => self.end = Some(Ok(())),
                    Err(error) => self.end = Some(Err(unreadable(error).into())),
                },
                else => return Ok(()),
            }
        }
    }

    async fn send(&mut self, line: Line) {
        match publish(self.client, self.args, &line.text, !self.sent.is_empty()).await {
            Ok(Some(confirm)) => {
                self.sent_bytes += line.text.len();
                self.sent.push_back((line, confirm));
            }
            Ok(None) => {}
            Err(error) => {
                self.refused.clear();
                self.end = Some(Err(format!("line {}: {error}", line.number).into()));
            }
        }
    }

    /// Takes the answer to the oldest line that was sent.
    async fn handle_answer(&mut self, answer: Result<(), Error>) -> Outcome {
        let (line, _) = self.sent.pop_front().expect("an answer came for it");
        self.sent_bytes -= line.text.len();
        let Err(error) = answer else {
            (self.window, self.delay) = ((self.window + 1).min(PUBLISH_WINDOW.into()), MIN_DELAY);
            return Ok(());
        };
        if !is_temporary(&error, self.args.topic.len() + line.text.len()) {
            return Err(format!("line {}: {error}", line.number).into());
        }
        if self.noticed_at.is_none_or(|at| at.elapsed() >= NOTICE_INTERVAL) {
            notice(format_args!("waiting at line {}: {error}", line.number));
            self.noticed_at = Some(Instant::now());
        }
        let mut refused = VecDeque::from([line]);
        for (line, confirm) in self.sent.drain(..) {
            // A failing disk refuses lines that it has queued, so a later one can be confirmed.
            refused.extend(confirm.await.is_err().then_some(line));
        }
        refused.append(&mut self.refused);
        (self.refused, self.sent_bytes, self.window) = (refused, 0, 1);
        tokio::time::sleep(self.delay).await;
        self.delay = (2 * self.delay).min(MAX_DELAY);
        Ok(())
    }
}

impl Input {
    /// Reads the next line, without its end. Dropping the future loses no input.
    async fn next(&mut self) -> std::io::Result<Option<Line>> {
        let room = (MAX_MESSAGE_BYTES + "\r\n".len()).saturating_sub(self.line.len());
        (&mut self.reader).take(room as u64).read_until(b'\n', &mut self.line).await?;
        if self.line.is_empty() {
            return Ok(None);
        }
        let mut text = std::mem::take(&mut self.line);
        if text.pop_if(|last| *last == b'\n').is_some() {
            text.pop_if(|last| *last == b'\r');
        }
        self.count += 1;
        Ok(Some(Line { number: self.count, text }))
    }
}

/// Whether a message with `len` bytes of topic and payload may be accepted later.
fn is_temporary(error: &Error, len: usize) -> bool {
    match error {
        Error::Refused { code: Code::OVERLOADED | Code::STORAGE | Code::OUT_OF_ORDER, .. } => true,
        // A message that is larger than the whole quota never fits, and only the reason tells.
        Error::Refused { code: Code::QUEUE_FULL, reason } => {
            let quota = reason
                .rsplit_once("quota of ")
                .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            quota.is_none_or(|quota: usize| len + QUOTA_OVERHEAD <= quota)
        }
        _ => false,
    }
}
