//! Writes the replies to many rows at once, and hands out the results in the order of the rows.

use std::collections::VecDeque;

use anyhow::Result;
use nibble::protocol::Answer;
use serde_json::Value;

use super::reply::Reply;
use crate::tasks::MAX_REPLIES;

pub enum Prediction<'a> {
    Writing(Box<Reply<'a>>),
    Done(Result<Value>),
}

/// Each row comes with a `T`, which is handed back with its result.
pub struct InOrder<'a, T, F> {
    rows: VecDeque<(T, Prediction<'a>)>,
    on_done: F,
}

impl<'a, T, F: FnMut(T, Result<Value>) -> Result<()>> InOrder<'a, T, F> {
    pub fn new(on_done: F) -> Self {
        InOrder { rows: VecDeque::new(), on_done }
    }

    /// Adds a row, once enough of the earlier replies have ended to make room for it.
    pub fn push(&mut self, row: T, prediction: Prediction<'a>) -> Result<()> {
        let is_writing = |(_, own): &&(T, Prediction)| matches!(own, Prediction::Writing(_));
        while self.rows.iter().filter(is_writing).count() >= MAX_REPLIES {
            self.advance()?;
        }
        self.rows.push_back((row, prediction));
        self.hand_out()
    }

    /// Completes every reply.
    pub fn finish(mut self) -> Result<()> {
        while !self.rows.is_empty() {
            self.advance()?;
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        for (_, prediction) in &mut self.rows {
            if let Prediction::Writing(reply) = prediction
                && let Answer::Result(whole) = reply.advance()?
            {
                *prediction = Prediction::Done(Ok(whole));
            }
        }
        self.hand_out()
    }

    fn hand_out(&mut self) -> Result<()> {
        let is_done =
            |(_, prediction): &mut (T, Prediction)| matches!(prediction, Prediction::Done(_));
        while let Some((row, Prediction::Done(result))) = self.rows.pop_front_if(is_done) {
            (self.on_done)(row, result)?;
        }
        Ok(())
    }
}
