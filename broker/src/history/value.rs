//! What a reading holds.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One field's value in one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Number(Number),
    Bool(bool),
    /// The device said that it has no value.
    Gap,
}

/// A decimal number with the digits that it was sent with. Binary floating point would change some,
/// and would compress badly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Number {
    /// It may end in zeros, which are not shown.
    digits: u64,
    exponent: i16,
    is_negative: bool,
}

impl Value {
    /// Reads a number, or a word for a boolean or a gap.
    pub fn parse(text: &[u8]) -> Option<Self> {
        Number::parse(text).map(Self::Number).or_else(|| Self::from_word(text))
    }

    /// Reads a word for a boolean or a gap, in any case.
    pub fn from_word(text: &[u8]) -> Option<Self> {
        let mut lower = [0; "unavailable".len()];
        let lower = lower.get_mut(..text.len())?;
        lower.copy_from_slice(text);
        lower.make_ascii_lowercase();
        match &*lower {
            b"true" | b"on" | b"online" => Some(Self::Bool(true)),
            b"false" | b"off" | b"offline" => Some(Self::Bool(false)),
            b"null" | b"unavailable" | b"unknown" | b"nan" => Some(Self::Gap),
            b"inf" | b"-inf" | b"infinity" | b"-infinity" => Some(Self::Gap),
            _ => None,
        }
    }

    /// A boolean is 0 or 1, and a gap is `None`.
    #[inline(always)]
    pub fn to_f64(self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(number.to_f64()),
            Self::Bool(is_on) => Some(u8::from(is_on).into()),
            Self::Gap => None,
        }
    }
}

/// As in JSON.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Bool(is_on) => is_on.fmt(f),
            Self::Gap => f.write_str("null"),
        }
    }
}

impl Number {
    /// The powers of ten that an `f64` holds exactly.
    const POWERS: [f64; 23] = [
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
        1e17, 1e18, 1e19, 1e20, 1e21, 1e22,
    ];

    /// `digits` times ten to the power of `exponent`, unless an `f64` could not come near that.
    #[inline(always)]
    pub fn new(is_negative: bool, digits: u64, exponent: i64) -> Option<Self> {
        let number = Self { digits, exponent: exponent.try_into().ok()?, is_negative };
        let fits = exponent >= -400 && (exponent < 280 || number.round().is_finite());
        fits.then_some(number)
    }

    /// Reads a number such as `-12.5` or `1e-3`. Digits that do not fit in 64 bits are cut off, which
    /// leaves at least 19.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let (is_negative, mut rest) = split_sign(text);
        let (mut digits, mut exponent) = (0u64, 0i64);
        let (mut has_digit, mut has_point, mut is_full) = (false, false, false);
        while let [byte, more @ ..] = rest {
            rest = more;
            match byte {
                b'0'..=b'9' => {
                    let digit = u64::from(byte - b'0');
                    let longer = digits.checked_mul(10).and_then(|it| it.checked_add(digit));
                    is_full |= longer.is_none();
                    digits = longer.filter(|_| !is_full).unwrap_or(digits);
                    exponent += i64::from(is_full) - i64::from(has_point);
                    has_digit = true;
                }
                b'.' if !has_point => has_point = true,
                b'e' | b'E' => {
                    exponent += i64::from(str::from_utf8(rest).ok()?.parse::<i32>().ok()?);
                    break;
                }
                _ => return None,
            }
        }
        Self::new(is_negative, digits, exponent).filter(|_| has_digit)
    }

    /// What [`new`](Self::new) takes, without trailing zeros.
    pub fn parts(self) -> (bool, u64, i64) {
        let (mut digits, mut exponent) = (self.digits, i64::from(self.exponent));
        if digits == 0 {
            return (false, 0, 0);
        }
        while digits.is_multiple_of(10) {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        (self.is_negative, digits, exponent)
    }

    /// The nearest `f64`.
    #[inline(always)]
    pub fn to_f64(self) -> f64 {
        let power = Self::POWERS.get(usize::from(self.exponent.unsigned_abs()));
        // With two exact operands, one operation rounds correctly.
        let size = match power.filter(|_| self.digits < 1 << 53) {
            Some(power) if self.exponent < 0 => self.digits as i64 as f64 / power,
            Some(power) => self.digits as i64 as f64 * power,
            None => self.round(),
        };
        if self.is_negative { -size } else { size }
    }

    /// The nearest `f64` without the sign, by way of text.
    #[cold]
    #[inline(never)]
    fn round(self) -> f64 {
        format!("{}e{}", self.digits, self.exponent).parse().unwrap_or(f64::NAN)
    }
}

/// As in JSON, with an exponent only where the zeros would be many.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (is_negative, digits, exponent) = self.parts();
        let places = exponent.unsigned_abs() as usize;
        if is_negative {
            f.write_str("-")?;
        }
        match exponent {
            0..=19 => write!(f, "{digits}{}", &"0000000000000000000"[..places]),
            -19..0 => {
                let unit = 10u64.pow(places as u32);
                write!(f, "{}.{:0places$}", digits / unit, digits % unit)
            }
            exponent => write!(f, "{digits}e{exponent}"),
        }
    }
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Option<String> {
        Value::parse(text.as_bytes()).map(|value| value.to_string())
    }

    #[test]
    fn a_number_keeps_its_digits() {
        for same in ["0", "21.3", "-0.005", "1200", "18446744073709551615", "15e299", "5e-324"] {
            assert_eq!(shown(same).as_deref(), Some(same));
        }
        for (text, expected) in [
            ("+020.50", "20.5"),
            ("-0.0", "0"),
            (".5", "0.5"),
            ("1E3", "1000"),
            ("-9223372036854775808", "-9223372036854775808"),
            ("0.12345678901234567890123456789", "0.1234567890123456789"),
            ("184467440737095516160", "184467440737095516100"),
        ] {
            assert_eq!(shown(text), Some(expected.into()));
        }
        for other in ["", "-", ".", "e5", "1e", "1.2.3", "0x10", "1 2", "21,5", "2e308", "1e99999"]
        {
            assert_eq!(shown(other), None, "{other}");
        }
    }

    #[test]
    fn every_float_comes_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let extremes = [f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324];
        let any = (0..5_000).flat_map(|_| [f64::from_bits(random.u64(..)), random.f64() * 100.0]);
        for float in any.chain(extremes).filter(|float| float.is_finite()) {
            let number = Number::parse(format!("{float:e}").as_bytes()).unwrap();
            assert_eq!((number.to_f64(), number.to_string().parse()), (float, Ok(float)));
        }
    }
}
