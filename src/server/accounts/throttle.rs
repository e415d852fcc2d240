//! Rate-limits login attempts. The tightest limit is for one name from one address, so that a
//! stranger cannot cheaply lock a user out.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lru::LruCache;

const WINDOW: Duration = Duration::from_secs(300);
const CAPACITY: NonZeroUsize = NonZeroUsize::new(20_000).expect("not zero");

type Key = (Option<String>, Option<IpAddr>);

/// Counts the attempts of one key since the start of its window.
#[derive(Clone, Copy)]
struct Attempts {
    count: u32,
    since: Instant,
}

pub struct Throttle(Mutex<LruCache<Key, Attempts>>);

impl Default for Throttle {
    fn default() -> Throttle {
        Throttle(Mutex::new(LruCache::sparse(CAPACITY)))
    }
}

/// Returns the keys that an attempt counts against, each with the attempts that a window allows.
fn limits(name: &str, from: IpAddr) -> [(Key, u32); 3] {
    let name = Some(nibble::util::i18n::excerpt(name).to_lowercase());
    [((name.clone(), Some(from)), 5), ((None, Some(from)), 30), ((name, None), 50)]
}

impl Throttle {
    /// Counts an attempt, or returns how long to wait. It is called before the password is checked,
    /// so that parallel attempts count too.
    pub fn count(&self, name: &str, from: IpAddr) -> Result<(), Duration> {
        self.count_at(name, from, Instant::now())
    }

    fn count_at(&self, name: &str, from: IpAddr, now: Instant) -> Result<(), Duration> {
        let mut cache = self.0.lock().expect("no holder panics");
        let mut wait = None;
        let counted = limits(name, from).map(|(key, limit)| {
            let current = cache.get(&key).copied().filter(|known| now < known.since + WINDOW);
            let attempts = current.unwrap_or(Attempts { count: 0, since: now });
            if attempts.count >= limit {
                wait = wait.max(Some(attempts.since + WINDOW - now));
            }
            (key, attempts)
        });
        if let Some(wait) = wait {
            return Err(wait);
        }
        for (key, Attempts { count, since }) in counted {
            cache.put(key, Attempts { count: count + 1, since });
        }
        Ok(())
    }

    /// Takes back an attempt whose password was right.
    pub fn forgive(&self, name: &str, from: IpAddr) {
        let mut cache = self.0.lock().expect("no holder panics");
        let [(own, _), wider @ ..] = limits(name, from);
        cache.pop(&own);
        for (key, _) in wider {
            if let Some(Attempts { count, .. }) = cache.get_mut(&key) {
                *count = count.saturating_sub(1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_are_limited_by_name_and_by_address_until_the_window_ends() {
        let throttle = Throttle::default();
        let start = Instant::now();
        let allowed = |tries: &mut dyn Iterator<Item = (String, u8)>, now| {
            tries
                .filter(|(name, host)| {
                    throttle.count_at(name, IpAddr::from([127, 0, 0, *host]), now).is_ok()
                })
                .count()
        };
        assert_eq!(
            allowed(
                &mut ["a", "A"].iter().cycle().take(99).map(|name| (name.to_string(), 1)),
                start
            ),
            5
        );
        assert_eq!(allowed(&mut (0..99).map(|name| (name.to_string(), 2)), start), 30);
        assert_eq!(allowed(&mut (3..99).map(|host| ("b".to_owned(), host)), start), 50);
        assert_eq!(allowed(&mut [1, 3].into_iter().map(|host| ("a".to_owned(), host)), start), 1);
        assert_eq!(
            allowed(&mut [1, 2].into_iter().map(|host| ("a".to_owned(), host)), start + WINDOW),
            2
        );
    }
}
