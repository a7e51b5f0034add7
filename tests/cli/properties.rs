//! Scenarios made at random from the language's parts: each is refused, or runs to finite advantages.

use crate::*;

/// Knuth's linear congruential generator.
struct Dice(u64);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % sides
    }

    fn pick(&mut self, options: &str) -> String {
        let options: Vec<_> = options.split("; ").collect();
        options[self.roll(options.len())].to_owned()
    }

    /// `complete` if it may look down.
    fn number(&mut self, complete: bool) -> String {
        match self.roll(20) {
            0 => self.pick("none; 'text'; []; 1 / 0; 1e308 * 9; a; below.a; task.absent; x.y; calc(); b[9]; pools.p[0]"),
            1..=7 if complete => self.pick("final.a | length; below.b | length; batch.a | length; below.x | length; 1e300"),
            8..=10 => format!("({} {} {})", self.number(complete), self.pick("+; -; >; ==; and; or"), self.number(complete)),
            _ => self.pick("1; 0; step; task.n; pick([1, 2, 5]); path.x | length; pools.p | length; number(calc('1+' ~ step))"),
        }
    }

    fn turns(&mut self, depth: usize) -> String {
        let turns = (0..=self.roll(3)).map(|_| {
            let mut keys = Vec::new();
            let mut optional = vec![
                ("when", self.number(false)),
                ("let.a", self.number(false)),
                ("score.b", self.number(true)),
                ("add.p", self.number(true)),
            ];
            match self.roll(4) {
                0 if depth < 2 => {
                    keys.push(format!(
                        "turns = {}, each = \"{}\"",
                        self.turns(depth + 1),
                        self.pick("[]; [1]; range(2); path.a[:2]")
                    ));
                    let until = format!("parallel = true; until = \"{}\"", self.number(false));
                    keys.push(self.pick(&until));
                }
                1 => optional.push(("samples", self.pick("2; step"))),
                _ => {
                    keys.push(format!(
                        "role = '{}', prompt = 'p', reward = \"{}\"",
                        self.pick("x; y"),
                        self.number(true)
                    ));
                    keys.push(
                        self.pick("history = false; history = true; choices = \"['a', 'ab']\""),
                    );
                    optional.extend([
                        ("samples", self.pick("2; step")),
                        ("keep", self.number(false)),
                        ("learn", self.number(true)),
                    ]);
                }
            }
            keys.extend(
                optional
                    .into_iter()
                    .filter(|_| self.roll(3) == 0)
                    .map(|(key, value)| format!("{key} = \"{value}\"")),
            );
            format!("{{ {} }}", keys.join(", "))
        });
        format!("[{}]", turns.collect::<Vec<_>>().join(", "))
    }

    fn scenario(&mut self) -> String {
        let term = self.pick("by = []; by = ['turn', 'task'], discount = 0.5; by = ['state'], baseline = 'moving'; baseline = 'leave-one-out'");
        let loss = self.pick("kl = 0.1; epochs = 2, ratio = 'sequence'; minibatches = 9, average = 'turns'; keep_groups = 0.3; drop_equal_groups = true");
        let turns = self.turns(0);
        format!(
            "models.m.init = {{ layers = 1, hidden = 8, heads = 1 }}
            policies.p = {{ model = 'm', {loss} }}
            roles.x = {{ policy = 'p', max_tokens = 2, top_p = 0.9, advantage = [{{ {term} }}] }}
            roles.y.script = '{{{{ sample }}}}'
            tasks.draw.n = [0, 1, 2]
            pools.p.size = 2
            functions.calc.tool = 'calculator'
            train = {{ steps = 2, tasks_per_step = 2 }}
            log.dry_advantages = true
            turns = [{{ role = 'x', prompt = 'p', let.a = '1', score.b = '2', reward = 'x | length' }}, {}",
            &turns[1..]
        )
    }
}

#[test]
fn a_random_scenario_is_refused_or_runs() {
    let (mut dice, mut ran) = (Dice(0), 0);
    for _ in 0..120 {
        let scenario = dice.scenario();
        let desk = Desk::new(&scenario);
        let output = desk
            .command(&["run", "scenario.toml", "--out", "run"])
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !message.contains("panicked") && !message.contains("internal error"),
            "{scenario}\n{message}"
        );
        if output.status.success() {
            ran += 1;
            // JSON holds a number that is not finite as null.
            let finite = |turn: &Value| turn.get("dry_advantage").is_none_or(Value::is_number);
            assert!(desk.open("run").turns.iter().all(finite), "{scenario}");
        } else {
            assert!(
                output.status.code() == Some(2) || message.contains("not finite"),
                "{scenario}\n{message}"
            );
        }
    }
    assert!((30..115).contains(&ran), "{ran} ran");
}
