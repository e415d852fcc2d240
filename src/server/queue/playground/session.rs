//! A trainer process that holds one model and answers questions.

use std::collections::HashMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nibble::msg;
use nibble::protocol::{Action, Answer, NumberedQuestion, Query, Question};
use nibble::util::i18n::{ErrorKind, Message};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use crate::store::JobId;
use crate::trainer;

/// At most this many questions are under way at once. The trainer answers them together, as far as
/// their KV caches fit.
pub const MAX_CONCURRENT_QUESTIONS: u32 = 32;

pub struct Placement {
    pub gpu: Option<usize>,
    /// Whether a job is running on the same cores.
    pub shares_cores: bool,
    pub note: Message,
}

impl Placement {
    pub fn device(&self) -> String {
        self.gpu.map_or("cpu".to_owned(), |index| format!("cuda:{index}"))
    }
}

/// The questions that are under way, by their numbers.
type OpenQuestions = HashMap<u64, (mpsc::UnboundedSender<Answer>, OwnedSemaphorePermit)>;

pub struct Session {
    /// This is the job, and the step of its checkpoint unless its result is loaded.
    pub model: (JobId, Option<u64>),
    pub place: Placement,
    input: mpsc::UnboundedSender<serde_json::Value>,
    permits: Arc<Semaphore>,
    questions: AtomicU64,
    /// This is `None` once the session takes no more questions.
    open_questions: Mutex<Option<OpenQuestions>>,
    unload: CancellationToken,
    is_gone: CancellationToken,
}

async fn feed(mut pipe: ChildStdin, mut lines: mpsc::UnboundedReceiver<serde_json::Value>) {
    while let Some(line) = lines.recv().await
        && pipe.write_all(format!("{line}\n").as_bytes()).await.is_ok()
    {}
}

impl Session {
    pub fn start(
        model: (JobId, Option<u64>),
        folder: &Path,
        place: Placement,
        idle_limit: Duration,
    ) -> Result<Arc<Session>, Message> {
        let mut command = Command::from(trainer::command());
        if place.shares_cores {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            command.env("OMP_NUM_THREADS", (cores / 2).max(1).to_string());
        }
        if place.gpu.is_none() {
            // Even looking at a card takes some of its memory.
            command.env("CUDA_VISIBLE_DEVICES", "");
        }
        command.arg("query").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(trainer::cannot_start)?;
        let (input, lines) = mpsc::unbounded_channel();
        input
            .send(json!(Query::new(folder.to_owned(), model.1, place.device(), Action::Converse)))
            .ok();
        tokio::spawn(feed(child.stdin.take().expect("it was piped"), lines));
        let session = Arc::new(Session {
            model,
            place,
            input,
            permits: Arc::new(Semaphore::new(MAX_CONCURRENT_QUESTIONS as usize)),
            questions: AtomicU64::new(0),
            open_questions: Mutex::new(Some(OpenQuestions::new())),
            unload: CancellationToken::new(),
            is_gone: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&session).follow(child, idle_limit));
        Ok(session)
    }

    fn open_questions(&self) -> std::sync::MutexGuard<'_, Option<OpenQuestions>> {
        self.open_questions.lock().expect("no holder panics")
    }

    pub fn is_open(&self) -> bool {
        self.open_questions().is_some()
    }

    /// Sends a question, or gives it back if the model is no longer loaded.
    pub async fn ask(
        &self,
        question: Question,
    ) -> Result<mpsc::UnboundedReceiver<Answer>, Question> {
        let permit = Arc::clone(&self.permits).acquire_owned().await.expect("it is never closed");
        let number = self.questions.fetch_add(1, Ordering::Relaxed);
        let (sender, answers) = mpsc::unbounded_channel();
        match self.open_questions().as_mut() {
            Some(open_questions) => open_questions.insert(number, (sender, permit)),
            None => return Err(question),
        };
        self.input.send(json!(NumberedQuestion { number, question: Some(question) })).ok();
        Ok(answers)
    }

    /// Fails the open questions with `reason`, and returns once the process has gone.
    pub async fn end(&self, reason: Message) {
        self.fail_all(reason);
        self.unload.cancel();
        self.is_gone.cancelled().await;
    }

    pub async fn end_when_idle(&self) {
        let _all_permits = self.permits.acquire_many(MAX_CONCURRENT_QUESTIONS).await;
        self.end(msg!("playground-closed")).await;
    }

    fn fail_all(&self, reason: Message) {
        for (sender, _) in
            self.open_questions().take().into_iter().flat_map(OpenQuestions::into_values)
        {
            sender.send(Answer::Failed(reason.clone())).ok();
        }
    }

    async fn follow(self: Arc<Self>, mut child: Child, idle_limit: Duration) {
        let mut lines = BufReader::new(child.stdout.take().expect("it was piped")).lines();
        while let Some(read) = self
            .unload
            .run_until_cancelled(tokio::time::timeout(idle_limit, lines.next_line()))
            .await
        {
            match read {
                Ok(Ok(Some(line))) => serde_json::from_str(&line)
                    .into_iter()
                    .for_each(|answer| self.route_answer(answer)),
                Ok(_) => break,
                Err(_)
                    if self
                        .open_questions()
                        .take_if(|open_questions| open_questions.is_empty())
                        .is_some() =>
                {
                    break;
                }
                Err(_) => {}
            }
        }
        self.fail_all(msg!("trainer-playground-died").with_kind(ErrorKind::Unavailable));
        child.kill().await.ok();
        self.is_gone.cancel();
    }

    fn route_answer(&self, answer: Answer) {
        let (number, answer) = match answer {
            Answer::Failed(reason) => return self.fail_all(reason),
            Answer::To(number, answer) => (Some(number), *answer),
            for_all => (None, for_all),
        };
        let is_last = matches!(answer, Answer::Result(_) | Answer::Failed(_));
        let mut open_questions = self.open_questions();
        let Some(open_questions) = open_questions.as_mut() else { return };
        open_questions.retain(|&own, (sender, _)| {
            let is_meant = number.is_none_or(|number| number == own);
            let has_left = sender.is_closed() || (is_meant && sender.send(answer.clone()).is_err());
            if has_left {
                self.input.send(json!(NumberedQuestion { number: own, question: None })).ok();
            }
            !(has_left || (is_meant && is_last))
        });
    }
}
