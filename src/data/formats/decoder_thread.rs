//! Runs another crate's decoder on its own thread, so that a panic on a damaged file becomes an
//! error.

use std::sync::Once;
use std::sync::mpsc::sync_channel;

use crate::msg;
use crate::util::i18n::{Message, excerpt};

const THREAD: &str = "decoder";
const ITEMS_AHEAD: usize = 16;
/// A decoder recurses as deep as a file's schema nests, and an overflow would end the process.
const STACK_BYTES: usize = 256 << 20;

pub fn damaged(name: &str, detail: impl ToString) -> Message {
    msg!("data-damaged", path = name, detail = excerpt(&detail.to_string()))
}

/// Streams the items that `decode` passes to its callback. The callback returns whether more are
/// wanted.
pub fn items<T: Send + 'static>(
    name: &str,
    decode: impl FnOnce(&dyn Fn(T) -> bool) -> Result<(), Message> + Send + 'static,
) -> Result<Box<dyn Iterator<Item = Result<T, Message>>>, Message> {
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().name() != Some(THREAD) {
                usual(panic);
            }
        }));
    });
    let (sender, receiver) = sync_channel(ITEMS_AHEAD);
    let builder = std::thread::Builder::new().name(THREAD.to_owned()).stack_size(STACK_BYTES);
    let thread = builder
        .spawn(move || decode(&|item| sender.send(item).is_ok()))
        .map_err(crate::io::text::read_failed)?;
    let name = name.to_owned();
    let failure = std::iter::once_with(move || match thread.join() {
        Ok(outcome) => outcome.err(),
        Err(panic) => Some(damaged(
            &name,
            panic.downcast_ref::<String>().map_or("invalid data", String::as_str),
        )),
    });
    Ok(Box::new(receiver.into_iter().map(Ok).chain(failure.flatten().map(Err))))
}
