//! What a schedule may say, in Rust and in a team file.

use greenroom::{Error, Limits};

use super::*;
use crate::watched_store::Watched;

#[tokio::test]
async fn a_wrong_schedule_keeps_the_runtime_from_starting() {
    for (schedule, expected) in [
        (every(""), "needs five fields"),
        (every("0 9 * *"), "needs five fields"),
        (every("0 0 9 * * * 2030"), "needs five fields"),
        (every("61 9 * * *"), "the cron line `61 9 * * *` is wrong"),
        (every("*/0 9 * * *"), "is wrong"),
        (every("0 9 * * MÖN"), "is wrong"),
        (every("0 9 * * @daily"), "is wrong"),
        (every("0 9 30 FEB *"), "matches no time"),
        (
            every("* 2 * 3 SUN#L").zone("Europe/Berlin"),
            "matches no time that exists in Europe/Berlin",
        ),
        (
            hourly().zone("Europe/Berln"),
            "no time zone `Europe/Berln`; the nearest valid name is `Europe/Berlin`",
        ),
        (hourly().zone(""), "such as `Europe/Berlin`"),
        (hourly().zone("Etc/Unknown"), "no time zone"),
        (hourly().agent("c"), "there is no agent `c`"),
        (hourly().user(" "), "a user id must be"),
        (hourly().thread("a\nb"), "a thread id must be"),
        (hourly().context("x".repeat(101)), "the limit is 100"),
        (Schedule::new("job", "0 * * * *", " "), "prompt is empty"),
        (
            Schedule::new("job", "0 * * * *", "x".repeat(101)),
            "the limit is 100",
        ),
    ] {
        let limits = Limits::default().prompt_bytes(100);
        let team = World::at("2027-01-04T08:30").builder(schedule);

        let Err(Error::Config(error)) = team.limits(limits).start().await else {
            panic!("it started in spite of: {expected}");
        };

        assert_has(&error, "schedule `job`: ");
        assert_has(&error, expected);
    }
}

#[tokio::test]
async fn names_are_unique_and_not_blank() {
    let world = World::at("2027-01-04T08:30");

    let twice = world.builder(hourly()).schedule(hourly()).start().await;
    let blank = Schedule::new("", "0 * * * *", "Go.").check();

    assert_has(twice.unwrap_err(), "the same name");
    assert_has(blank.unwrap_err(), "not blank");
}

#[tokio::test(start_paused = true)]
async fn the_forms_that_the_manual_lists_mean_what_it_says() {
    for (cron, next) in [
        ("0 0 29 FEB *", "2028-02-29T00:00"),
        ("0 0 L * *", "2027-01-31T00:00"),
        ("0 0 16W * *", "2027-01-15T00:00"),
        ("0 0 * * FRI#3", "2027-01-15T00:00"),
        ("0 0 * * FRI#L", "2027-01-29T00:00"),
        ("0 0 * * 7", "2027-01-10T00:00"),
        ("0 0 13 * FRI", "2027-01-08T00:00"),
        ("0 0 13 * +FRI", "2027-08-13T00:00"),
    ] {
        let runtime = World::at("2027-01-04T08:30").start(every(cron)).await;

        assert_eq!(info(&runtime).await.next, Some(time(next)), "{cron}");
    }
}

#[tokio::test]
async fn a_store_that_cannot_keep_schedules_is_refused_only_if_they_are_to_fire() {
    let world = World::at("2027-01-04T08:30");
    let team = || world.builder(hourly()).store(Watched::default());

    let refusal = team().start().await.unwrap_err();
    let runtime = team().fire_schedules(false).start().await.unwrap();

    assert_has(refusal, "implement `ScheduleStore`");
    assert_eq!(runtime.ask("Hi.").await.unwrap().text, "Done.");
    let refusal = runtime.schedules().pause("job").await.unwrap_err();
    assert_has(refusal, "implement `ScheduleStore`");
}

#[cfg(feature = "team")]
mod team_files {
    use greenroom::team::Team;

    use super::*;

    #[test]
    fn a_fault_is_shown_at_its_key() {
        let valid = "cron = '0 9 * * *'\nprompt = 'Go.'";
        for (keys, expected) in [
            ("prompt = 'Go.'".into(), "2: missing field `cron`"),
            (
                "prompt = 'Go.'\ncron = '0 25 * * *'".into(),
                "4: the cron line `0 25 * * *` is wrong",
            ),
            (
                "cron = '0 9 30 2 *'\nprompt = 'Go.'".into(),
                "3: the cron line `0 9 30 2 *` matches no time",
            ),
            (
                "cron = '0 9 * * *'\nprompt = ''".into(),
                "4: the prompt is empty",
            ),
            (
                format!("{valid}\nzone = 'Mars/Olympus'"),
                "5: schedule `job`: there is no time zone `Mars/Olympus`",
            ),
            (
                format!("{valid}\nagent = 'laed'"),
                "5: there is no agent `laed`; the nearest valid name is `lead`",
            ),
            (format!("{valid}\nuser = ''"), "5: schedule `job`: a user"),
            (format!("{valid}\nthread = ''"), "5: schedule `job`: a thr"),
            (format!("{valid}\nzones = ''"), "5: unknown key `zones`"),
        ] {
            let text = format!("[agents.lead]\n[schedules.job]\n{keys}");

            let error = Team::parse(text, "team.toml").unwrap_err();

            assert_has(error, &format!("team.toml:{expected}"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn every_key_reaches_the_run() {
        let text = "
            [agents.lead]
            [agents.a]
            instructions = '{{user}} of {{context.team}}'
            handoffs = ['lead']
            [schedules.job]
            cron = '0 9 * * *'
            zone = 'Asia/Tokyo'
            prompt = 'Report.'
            agent = 'a'
            user = 'kim'
            context = { team = 'ops' }
            thread = 'reports'";
        let team = Team::parse(text, "team.toml").unwrap();
        assert_eq!(team.warnings(), NEVER);
        let world = World::at("2027-01-04T23:00");
        let clock = world.clock.clone();
        let builder = team.builder(world.model.clone()).await.unwrap();
        let runtime = builder.clock(move || clock.now()).start().await.unwrap();

        world.clock.run_to("2027-01-05T01:00").await;

        assert_eq!(world.answered(), ["01-05T00:00"]);
        let request = &world.model.requests_of("a")[0];
        assert_has(&request.instructions, "kim of ops");
        assert_eq!(said(request), ["Report."]);
        assert_eq!(last(&runtime).await.thread, "reports");
    }
}
