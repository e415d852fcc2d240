//! Lets the replies that are being written to one model take their steps together, though each is asked
//! for its tokens separately.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use crate::layers::Pass;
use crate::models::Decoder;
use crate::tasks::{Sequence, Steering, TokenScore, step};

/// The sequences of one model under one pass, oldest first. A sequence leaves when its [`Member`] is
/// dropped.
#[derive(Default)]
pub struct Batch(RefCell<Vec<Weak<RefCell<Progress>>>>);

/// How many sequences may have a KV cache at once. The others wait in their order.
#[derive(Clone, Copy)]
pub struct Room {
    /// This many may, however long they can grow.
    pub sequences: usize,
    /// More may, as long as all together cannot grow beyond this many bytes.
    pub bytes: u64,
}

struct Progress {
    sequence: Sequence,
    /// The cache may grow to this size.
    bytes: u64,
    /// This many of the generated tokens have been handed out.
    taken: usize,
}

impl Progress {
    fn needs_token(&self) -> bool {
        self.taken == self.sequence.generated.len()
    }
}

pub struct Member<'a> {
    batch: &'a Batch,
    model: (&'a Decoder, Pass),
    room: Room,
    own: Rc<RefCell<Progress>>,
}

impl Batch {
    /// All members must be given the same `model` and `room`.
    pub fn join<'a>(
        &'a self,
        model: (&'a Decoder, Pass),
        room: Room,
        (sequence, bytes): (Sequence, u64),
    ) -> Member<'a> {
        let own = Rc::new(RefCell::new(Progress { sequence, bytes, taken: 0 }));
        let mut members = self.0.borrow_mut();
        members.retain(|member| member.strong_count() > 0);
        members.push(Rc::downgrade(&own));
        Member { batch: self, model, room, own }
    }
}

impl Member<'_> {
    /// Returns the log-probabilities of the newest token, if they are recorded, or why it is void.
    pub fn last_score(&self) -> Result<Option<TokenScore>, String> {
        let own = self.own.borrow();
        let Steering { scores, failure, .. } = &own.sequence.steering;
        failure.clone().map_or(Ok(scores.get(own.taken - 1).cloned()), Err)
    }

    /// Returns the sequence's next token, or `None` while it waits for room. If the token has yet to be
    /// generated, every other member that has taken its last token gets its next one in the same step.
    pub fn next_token(&self) -> Option<u32> {
        if self.own.borrow().needs_token() {
            let mut members =
                Vec::from_iter(self.batch.0.borrow().iter().filter_map(Weak::upgrade));
            if self.own.borrow().sequence.is_prefilled() {
                members.retain(|member| {
                    member.borrow().needs_token() && member.borrow().sequence.is_prefilled()
                });
            } else {
                let place = members.iter().position(|member| Rc::ptr_eq(member, &self.own))?;
                let bytes: u64 = members[..=place].iter().map(|member| member.borrow().bytes).sum();
                if place >= self.room.sequences && bytes > self.room.bytes {
                    return None;
                }
                // A prompt is read on its own, so that a failure to read it ends no other reply.
                members = vec![Rc::clone(&self.own)];
            }
            let mut members = Vec::from_iter(members.iter().map(|member| member.borrow_mut()));
            let (decoder, pass) = self.model;
            step(
                decoder,
                pass,
                &mut Vec::from_iter(members.iter_mut().map(|own| &mut own.sequence)),
            );
        }
        let mut own = self.own.borrow_mut();
        own.taken += 1;
        Some(own.sequence.generated[own.taken - 1])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tasks::{Prompt, Sampling};
    use crate::testing::load_fixture_model;

    #[test]
    fn members_step_together_and_one_without_room_waits_until_another_leaves() {
        let decoder = load_fixture_model("llama", json!({})).decoder;
        let batch = Batch::default();
        let [first, second, third] = [(); 3].map(|()| {
            let prompt = Rc::new(Prompt { ids: vec![5, 9], images: Vec::new() });
            let sequence = Sequence::new(
                prompt,
                8,
                Sampling::GREEDY,
                nibble::util::random::stream(0, "test", 0),
            );
            batch.join((&decoder, Pass::Eval), Room { sequences: 1, bytes: 29 }, (sequence, 10))
        });
        let token = first.next_token().unwrap();
        assert_eq!([second.next_token(), third.next_token()], [Some(token), None]);
        first.next_token();
        assert_eq!(second.own.borrow().sequence.generated.len(), 2);
        drop(first);
        assert_eq!(third.next_token(), Some(token));
    }
}
