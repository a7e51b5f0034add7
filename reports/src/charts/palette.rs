//! Colours that stay apart under the common kinds of colour blindness.

use indexmap::IndexSet;
use plotters::style::RGBColor;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy)]
pub struct Colour(u32);

/// For metrics that belong to no one role.
pub const NEUTRAL: Colour = Colour(0x39424e);

/// Okabe and Ito's palette without its yellow, which is lost on white. Red comes before blue,
/// because scenarios tend to name the attacker first.
const ROLE_COLOURS: [u32; 7] = [
    0xd55e00, 0x0072b2, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0x000000,
];

/// Paul Tol's muted palette. It differs from the roles', so that a group is not taken for a role.
const GROUP_COLOURS: [u32; 9] = [
    0x332288, 0x44aa99, 0xcc6677, 0x999933, 0x88ccee, 0x882255, 0x117733, 0xddcc77, 0xaa4499,
];

/// The colour of a group of runs in a comparison.
pub fn group_colour(index: usize) -> Colour {
    Colour(GROUP_COLOURS[index % GROUP_COLOURS.len()])
}

/// Gives each role one colour for the whole page.
pub struct Palette<'a> {
    roles: IndexSet<&'a str>,
}

impl<'a> Palette<'a> {
    pub fn new(roles: impl Iterator<Item = &'a String>) -> Self {
        let roles = roles.map(String::as_str).collect();
        Self { roles }
    }

    pub fn roles(&self) -> impl Iterator<Item = (&'a str, Colour)> {
        self.roles.iter().map(|&role| (role, self.role(role)))
    }

    pub fn role(&self, role: &str) -> Colour {
        let index = self.roles.get_index_of(role);
        index.map_or(NEUTRAL, |index| {
            Colour(ROLE_COLOURS[index % ROLE_COLOURS.len()])
        })
    }
}

impl Colour {
    /// Mixes the colour with white. A `strength` of 0 gives white, and 1 the colour itself.
    pub fn tint(self, strength: f64) -> Self {
        let mix = |channel: u8| 255 - (f64::from(255 - channel) * strength).round() as u8;
        let [_, red, green, blue] = self.0.to_be_bytes().map(mix);
        Self(u32::from_be_bytes([0, red, green, blue]))
    }
}

impl From<Colour> for RGBColor {
    fn from(colour: Colour) -> Self {
        let [_, red, green, blue] = colour.0.to_be_bytes();
        Self(red, green, blue)
    }
}

impl Serialize for Colour {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("#{:06X}", self.0))
    }
}
