//! Separates a number from the currency or the unit that is written with it.

use crate::params::columns::narrow;

/// The currencies whose countries write a decimal point, so that `$3.459` is under four dollars.
const DECIMAL_POINT_CURRENCIES: &str = "$ US$ HK$ NT$ A$ C$ S$ £ ¥ ₹ ₩ 元 円 원 USD GBP CNY RMB JPY INR KRW HKD AUD CAD SGD CHF Rs Rs.";
const OTHER_CURRENCIES: &str =
    "EUR BRL RUB PLN SEK NOK DKK CZK TRY IDR Rp kr kr. zł Kč Ft руб. руб";
const MAX_UNIT_CHARS: usize = 12;

/// A cell's text, taken apart.
pub struct Quantity {
    /// The number with its sign, as it is written.
    pub number: String,
    /// A currency such as `$` or a unit such as `mm`. In `$1.2M` it is `$…M`.
    pub unit: String,
}

fn is_currency_sign(sign: char) -> bool {
    matches!(sign, '$' | '¢'..='¥' | '฿' | '₠'..='⃀')
}

pub fn has_decimal_point(currency: &str) -> bool {
    DECIMAL_POINT_CURRENCIES.split(' ').any(|known| known == currency)
}

pub fn is_currency(unit: &str) -> bool {
    let country = unit.strip_suffix(is_currency_sign);
    country.is_some_and(|code| code.len() <= 3 && code.bytes().all(|c| c.is_ascii_uppercase()))
        || has_decimal_point(unit)
        || OTHER_CURRENCIES.split(' ').any(|known| known == unit)
}

/// Whether a text may be a unit, such as `mm`, `°C`, `km/h`, `m2` or `万元`.
fn is_unit(text: &str) -> bool {
    let is_sign =
        |c: char| is_currency_sign(c) || "°℃℉‰\"'′″".contains(c) || ('㎀'..='㏟').contains(&c);
    text.starts_with(|c: char| c.is_alphabetic() || is_sign(c))
        && text.chars().count() <= MAX_UNIT_CHARS
        && !text.trim_end_matches(['2', '3']).contains(|c: char| c.is_ascii_digit())
}

/// Returns `None` unless the text is a currency or a unit beside what may be a number. A currency
/// may stand on either side, and accountants put a negative amount in brackets.
pub fn split(text: &str) -> Option<Quantity> {
    let text = narrow(text.trim()).replace('−', "-").replace('￥', "¥").replace('￡', "£");
    let is_bracketed = text.contains('(') && text.ends_with(')');
    let text = if is_bracketed { text[..text.len() - 1].replacen('(', "-", 1) } else { text };
    let Some(start) = text.find(|c: char| c.is_ascii_digit()) else {
        // Excel's accounting format shows zero as a dash.
        let unit = text.strip_suffix('-').or(text.strip_prefix('-'))?.trim();
        return is_currency(unit).then(|| Quantity { number: "0".into(), unit: unit.into() });
    };
    let (before, rest) = text.split_at(start);
    let is_in_number = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,'’".contains(c);
    let number = rest[..rest.find(|c| !is_in_number(c)).unwrap_or(rest.len())]
        .trim_end_matches(|c: char| !c.is_ascii_digit());
    let after = rest[number.len()..].trim();
    let currency = before.trim_matches(|c: char| c.is_whitespace() || c == '-' || c == '+');
    let unit = match (currency, after) {
        ("", unit) if is_unit(unit) && (!is_bracketed || is_currency(unit)) => unit.to_owned(),
        (currency, "") if is_currency(currency) => currency.to_owned(),
        (currency, unit) if is_currency(currency) && is_unit(unit) => format!("{currency}…{unit}"),
        _ => return None,
    };
    let sign = "-".repeat(before.matches('-').count());
    Some(Quantity { number: sign + &regrouped(number), unit })
}

/// Joins the groups of two digits with which India writes `1,23,45,678`.
fn regrouped(number: &str) -> String {
    let groups = Vec::from_iter(number.split(','));
    let is_indian = matches!(&groups[..], [_, pairs @ .., last]
        if !pairs.is_empty()
            && pairs.iter().all(|pair| pair.len() == 2)
            && last.split('.').next().is_some_and(|whole| whole.len() == 3));
    if is_indian { groups.concat() } else { number.to_owned() }
}
