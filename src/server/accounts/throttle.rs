//! Rate-limits login attempts. The tightest limit is for one name from one address, so that a
//! stranger cannot cheaply lock a user out.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lru::LruCache;

const WINDOW: Duration = Duration::from_secs(300);
const KEPT: NonZeroUsize = NonZeroUsize::new(20_000).expect("not zero");

type Key = (Option<String>, Option<IpAddr>);

/// Holds each key's number of attempts, and the time of the first.
pub struct Throttle(Mutex<LruCache<Key, (u32, Instant)>>);

impl Default for Throttle {
    fn default() -> Throttle {
        Throttle(Mutex::new(LruCache::sparse(KEPT)))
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
        let mut tries = self.0.lock().expect("no holder panics");
        let counts = limits(name, from).map(|(key, limit)| {
            let (count, since) = tries
                .get(&key)
                .copied()
                .filter(|(_, since)| now < *since + WINDOW)
                .unwrap_or((0, now));
            (key, count, since, limit)
        });
        let blocks = counts.iter().filter(|(_, count, _, limit)| count >= limit);
        if let Some(wait) = blocks.map(|(_, _, since, _)| *since + WINDOW - now).max() {
            return Err(wait);
        }
        for (key, count, since, _) in counts {
            tries.put(key, (count + 1, since));
        }
        Ok(())
    }

    /// Takes back an attempt whose password was right.
    pub fn forgive(&self, name: &str, from: IpAddr) {
        let (mut tries, [own, wider @ ..]) =
            (self.0.lock().expect("no holder panics"), limits(name, from));
        tries.pop(&own.0);
        for (key, _) in wider {
            if let Some((count, _)) = tries.get_mut(&key) {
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
        let (throttle, start) = (Throttle::default(), Instant::now());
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
