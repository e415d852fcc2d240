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

/// Questions under way at once. Each holds a cache of its tokens.
const SEATS: u32 = 4;

pub struct Place {
    pub gpu: Option<usize>,
    /// A job is running.
    pub shares_cores: bool,
    pub note: Message,
}

impl Place {
    pub fn device(&self) -> String {
        self.gpu.map_or("cpu".to_owned(), |index| format!("cuda:{index}"))
    }
}

/// By the question's number.
type Askers = HashMap<u64, (mpsc::UnboundedSender<Answer>, OwnedSemaphorePermit)>;

pub struct Session {
    pub job: JobId,
    pub place: Place,
    input: mpsc::UnboundedSender<serde_json::Value>,
    seats: Arc<Semaphore>,
    questions: AtomicU64,
    /// `None` once it takes no more.
    askers: Mutex<Option<Askers>>,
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
        job: JobId,
        folder: &Path,
        place: Place,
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
            .send(json!(Query {
                result: folder.to_owned(),
                device: place.device(),
                action: Action::Converse
            }))
            .ok();
        tokio::spawn(feed(child.stdin.take().expect("it was piped"), lines));
        let session = Arc::new(Session {
            job,
            place,
            input,
            seats: Arc::new(Semaphore::new(SEATS as usize)),
            questions: AtomicU64::new(0),
            askers: Mutex::new(Some(Askers::new())),
            unload: CancellationToken::new(),
            is_gone: CancellationToken::new(),
        });
        tokio::spawn(Arc::clone(&session).follow(child, idle_limit));
        Ok(session)
    }

    fn askers(&self) -> std::sync::MutexGuard<'_, Option<Askers>> {
        self.askers.lock().expect("no holder panics")
    }

    pub fn is_open(&self) -> bool {
        self.askers().is_some()
    }

    /// Gives the question back if the model is no longer loaded.
    pub async fn ask(
        &self,
        question: Question,
    ) -> Result<mpsc::UnboundedReceiver<Answer>, Question> {
        let seat = Arc::clone(&self.seats).acquire_owned().await.expect("it is never closed");
        let (number, (sender, answers)) =
            (self.questions.fetch_add(1, Ordering::Relaxed), mpsc::unbounded_channel());
        match self.askers().as_mut() {
            Some(askers) => askers.insert(number, (sender, seat)),
            None => return Err(question),
        };
        self.input.send(json!(NumberedQuestion { number, question: Some(question) })).ok();
        Ok(answers)
    }

    /// Returns once the process has gone.
    pub async fn end(&self, reason: Message) {
        self.dismiss_all(reason);
        self.unload.cancel();
        self.is_gone.cancelled().await;
    }

    pub async fn end_when_idle(&self) {
        let _all_seats = self.seats.acquire_many(SEATS).await;
        self.end(msg!("playground-closed")).await;
    }

    fn dismiss_all(&self, reason: Message) {
        for (asker, _) in self.askers().take().into_iter().flat_map(Askers::into_values) {
            asker.send(Answer::Failed(reason.clone())).ok();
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
                Ok(Ok(Some(line))) => {
                    serde_json::from_str(&line).into_iter().for_each(|answer| self.pass_on(answer))
                }
                Ok(_) => break,
                Err(_) if self.askers().take_if(|askers| askers.is_empty()).is_some() => break,
                Err(_) => {}
            }
        }
        self.dismiss_all(msg!("trainer-playground-died").with_kind(ErrorKind::Unavailable));
        child.kill().await.ok();
        self.is_gone.cancel();
    }

    fn pass_on(&self, answer: Answer) {
        let (number, answer) = match answer {
            Answer::Failed(reason) => return self.dismiss_all(reason),
            Answer::To(number, answer) => (Some(number), *answer),
            for_all => (None, for_all),
        };
        let is_last = matches!(answer, Answer::Result(_) | Answer::Failed(_));
        let mut askers = self.askers();
        let Some(askers) = askers.as_mut() else { return };
        askers.retain(|&own, (asker, _)| {
            let is_meant = number.is_none_or(|number| number == own);
            let has_left = asker.is_closed() || (is_meant && asker.send(answer.clone()).is_err());
            if has_left {
                self.input.send(json!(NumberedQuestion { number: own, question: None })).ok();
            }
            !(has_left || (is_meant && is_last))
        });
    }
}
