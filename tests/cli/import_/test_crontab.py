import pytest

from tests.cli.import_.imports import URL, imported, sample


def target_of(command, **options):
    return imported(f"0 3 * * * {command}\n", **options).task["target"]


def test_an_entry_keeps_crons_behaviour():
    assert imported("# Nightly copy\n30  2\t* * *  /opt/backup.sh --full\n").task == {
        "name": "backup-ba2a31",
        "description": "Nightly copy",
        "trigger": {"cron": "30 2 * * *", "timezone": "UTC"},
        "target": {"command": "/opt/backup.sh --full"},
        "timeout": "30d",
        "overlap": "allow",
        "misfire": "skip",
        "retry": {"max_attempts": 1},
        "labels": {"imported-from": "crontab"},
    }


def test_each_task_says_where_it_came_from_and_what_is_left_out_is_named():
    result = sample("user.crontab")
    assert [line.strip() for line in result.text.splitlines() if "# From" in line] == [
        f"# From user.crontab:{line}" for line in (6, 7, 8, 12)
    ]
    assert result.warned(9, "not imported: @reboot")
    assert result.text.startswith("# user.crontab:9: not imported: @reboot")
    assert result.warned(2, "MAILTO: no mail is sent")
    assert result.warned(6, "--allow-commands` (also lines 7, 8, 12)")


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("A=b", "b"),
        ("  A \t=  b c  ", "b c"),
        ('A=" b "', " b "),
        ("A='it\"s'", 'it"s'),
        ("A=\"b'", "\"b'"),
        ('"A"=b=c', "b=c"),
        ('A=""', ""),
        ("A=100%", "100%"),
        ("A=007", "007"),
    ],
)
def test_a_variable_is_read_as_cron_reads_it(line, value):
    assert imported(f"{line}\n@daily /bin/job").task["target"]["env"] == {"A": value}


@pytest.mark.parametrize("value", ["$PATH:/opt/bin", "~/bin", "/bin # ours"])
def test_what_cron_did_not_expand_stays_and_is_pointed_out(value):
    result = imported(f"PATH={value}\n@daily /bin/job")
    assert result.task["target"]["env"] == {"PATH": value}
    assert result.warned(1, "kept as written")


def test_a_variable_holds_from_its_line_on():
    tasks = imported("@daily /a\nX=1\n@daily /b\nX=2\nCRON_TZ=Asia/Tokyo\n@daily /c\nCRON_TZ=\n@daily /d").tasks
    assert [task["target"].get("env") for task in tasks] == [None, {"X": "1"}, {"X": "2"}, {"X": "2"}]
    assert [task["trigger"]["timezone"] for task in tasks] == ["UTC", "UTC", "Asia/Tokyo", "UTC"]


def test_crons_own_variables_become_fields():
    result = imported('SHELL=/bin/bash\nHOME=/srv\nRANDOM_DELAY=5\nMAILTO=""\nLOGNAME=x\nmy-var=1\n@daily /bin/job')
    env = {"SHELL": "/bin/bash", "HOME": "/srv"}
    assert result.task["target"] == {"command": "/bin/job", "shell": "/bin/bash", "cwd": "/srv", "env": env}
    assert result.task["jitter"] == "5m"
    assert not result.warned(4, "")
    assert result.warned(5, "LOGNAME: is left out")
    assert result.warned(6, "my-var: is left out")


def test_the_machines_zone_is_asked_for():
    assert imported("@daily /bin/job").warned(1, "give --timezone")
    result = imported("@daily /a\nCRON_TZ=Asia/Tokyo\n@daily /b", timezone="Europe/Oslo")
    assert [task["trigger"]["timezone"] for task in result.tasks] == ["Europe/Oslo", "Asia/Tokyo"]
    assert [task["target"]["env"] for task in result.tasks] == [{"TZ": "Europe/Oslo"}] * 2
    assert not result.warned(1, "--timezone")
    assert result.warned(2, "Debian's and Ubuntu's cron ignore it")


def test_tz_reaches_the_command_and_does_not_move_the_schedule():
    result = imported("TZ=Asia/Tokyo\n@daily /bin/job")
    assert (result.task["trigger"]["timezone"], result.task["target"]["env"]) == ("UTC", {"TZ": "Asia/Tokyo"})
    assert result.warned(1, "does not affect schedules")


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        (r"date +\%F", "date +%F", None),
        ("cat%a%%b", "cat", "a\n\nb\n"),
        (r"cat%50\% \n%", "cat", "50% \\n\n"),
        ("cat%", "cat", None),
        (r"echo \\%in", r"echo \\", "in\n"),
        (r"find . -exec rm {} \; # old", r"find . -exec rm {} \; # old", None),
    ],
)
def test_percent_signs_split_the_command_from_its_input(written, command, stdin):
    target = target_of(written)
    assert (target["command"], target.get("stdin")) == (command, stdin)


@pytest.mark.parametrize("command", ["tar cf x-$(date +%F).tar .", "date +%s", 'echo "50% done"'])
def test_a_percent_sign_that_breaks_its_command_is_pointed_out(command):
    assert imported(f"@daily {command}").warned(1, "ends at its first %")


def test_the_user_column_is_no_part_of_the_command():
    result = sample("system.crontab")
    assert [(task["labels"]["user"], task["target"]["command"]) for task in result.tasks] == [
        ("root", "cd / && run-parts --report /etc/cron.hourly"),
        ("www-data", "/usr/bin/php /var/www/cron.php"),
        ("deploy", "fetch-orders && send-invoices"),
    ]
    assert result.tasks[1]["trigger"]["cron"] == "*/5 * * * *"
    assert result.warned(5, "ran as www-data")


@pytest.mark.parametrize(
    ("source", "text", "options", "command", "guessed"),
    [
        ("file", "root /opt/job", {}, "/opt/job", False),
        ("file", "php /opt/job.php", {}, "php /opt/job.php", False),
        ("file", "backup.sh /data", {}, "backup.sh /data", False),
        ("file", "deploy /opt/bin/job", {}, "/opt/bin/job", True),
        ("file", "restic backup /data", {}, "restic backup /data", True),
        ("/etc/cron.d/app", "app job --all", {}, "job --all", False),
        ("/var/spool/cron/crontabs/me", "wrap /usr/bin/job", {}, "wrap /usr/bin/job", False),
        ("file", "app job --all", {"format": "system-crontab"}, "job --all", False),
        ("/etc/crontab", "wrap /usr/bin/job", {"format": "crontab"}, "wrap /usr/bin/job", False),
    ],
)
def test_user_and_system_crontabs_are_told_apart(source, text, options, command, guessed):
    result = imported(f"@daily {text}", source, **options)
    assert result.task["target"]["command"] == command
    assert result.warned(1, "give --format") == guessed


def test_a_line_that_disagrees_with_its_file_about_the_user_column_is_named():
    assert imported("@daily root /a\n@daily root /b\n@daily /c --all").warned(3, "not imported: no user follows")
    assert imported("@daily /a\n@daily /b\n@daily root /c").warned(3, "starts with a user's name")


def test_a_random_range_is_settled_once_and_within_its_bounds():
    minutes = set()
    for number in range(30):
        result = imported(f"6~15 ~ ~ * sat~sat /job{number}")
        minute, hour, day, _, weekday = result.task["trigger"]["cron"].split()
        assert (0 <= int(hour) <= 23, 1 <= int(day) <= 28, weekday) == (True, True, "6")
        assert result.warned(1, "now fixed at")
        minutes.add(int(minute))
    assert len(minutes) > 3
    assert minutes <= set(range(6, 16))
    assert imported("~/20 * * * * /job").task["trigger"]["cron"] in {f"{n}-59/20 * * * *" for n in range(20)}


def test_crons_flags_before_the_command_are_not_run():
    task = imported("@daily -n -s /bin/job").task
    assert (task["target"]["command"], task["overlap"]) == ("/bin/job", "skip")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("61 * * * * /job", "minute '61' is not in 0-59"),
        ("0 0 31 2 * /job", "never fires"),
        ("0 0 * * * * /job", "more than the five fields"),
        ("0 0 * * *", "no command"),
        ("0 0 * * /job", "no command"),
        ("0 0 /job", "neither a schedule"),
        ("@fortnightly /job", "is not one of"),
        ("0\u00a00 * * * /job", "U+00A0"),
        ("export A=1", "does not support export"),
        ("@daily /job " + "x" * 20_000, "over 16384 characters"),
        ("@daily echo [redacted]", "[redacted]"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_and_the_rest_are_imported(line, cause):
    result = imported(f"@daily /good\n{line}\n")
    assert result.task["target"]["command"] == "/good"
    assert result.warned(2, "not imported")
    assert result.warned(2, cause)


def test_an_unknown_zone_is_not_taken_for_utc():
    result = imported("CRON_TZ=Europe/Pariss\n@daily /job")
    assert result.tasks == []
    assert result.warned(2, "CRON_TZ on line 1: 'Europe/Pariss' is not a time zone; did you mean Europe/Paris?")


def test_with_a_target_url_the_command_is_a_param():
    result = imported("A=1\n@daily root flock -n /tmp/a cat%hi", target_url=URL)
    assert result.task["target"] == {"url": URL}
    assert result.task["params"] == {"command": "cat", "env": {"A": "1"}, "stdin": "hi\n", "user": "root"}
    assert (result.task["mutex"], result.task["timeout"]) == (["tmp:a"], "14m")
    assert result.warned(2, "had no time limit")
    assert not result.warned(2, "nothing runs")
    assert not result.warned(2, "commands run only under")


@pytest.mark.parametrize(
    "text",
    [
        "DB_PASSWORD=hunter22\n@daily /job",
        "DATABASE=postgres://app:hunter22@db/app\n@daily /job",
        "@daily PGPASSWORD=hunter22 pg_dump app",
        "@daily /job --api-key hunter22",
        "@daily mysqldump -u app -phunter22 app",
        "@daily curl -u app:hunter22 https://example.com",
        "@daily curl -H 'Authorization: Bearer hunter22' https://example.com",
        "@daily curl 'https://example.com/cron?token=hunter22'",
    ],
)
def test_a_secret_is_pointed_out_without_being_repeated(text):
    result = imported(text)
    assert result.warned(1, "{secret: NAME}")
    assert "hunter22" not in "".join(result.warnings) + result.task["name"]


@pytest.mark.parametrize(
    "command",
    ["/job --token=$TOKEN", "mkdir -p /a", "/job --password-file /etc/pw", 'curl -H "Authorization: Bearer $T"'],
)
def test_a_reference_to_a_secret_is_no_secret(command):
    assert not imported(f"@daily {command}").warned(1, "secret")


@pytest.mark.parametrize(
    ("command", "stem"),
    [
        ("cd /app && nice -n 5 python3 manage.py clearsessions", "manage-clearsessions"),
        ("test -x /usr/sbin/anacron || ( cd / && run-parts --report /etc/cron.daily )", "daily"),
        ("flock -n /tmp/x bash -lc 'cd /a && php artisan schedule:run'", "artisan-schedule-run"),
        ("if [ -x /opt/sync ]; then /opt/sync; fi", "sync"),
        ("/opt/Résumé.sh > /dev/null", "resume"),
        ("/opt/备份", "cron"),
    ],
)
def test_a_name_says_what_runs(command, stem):
    assert imported(f"@daily {command}").task["name"][:-7] == stem


def test_the_same_line_under_other_variables_has_a_name_of_its_own_in_any_order():
    def names(*values):
        tasks = imported("".join(f"DB={value}\n@daily /dump\n" for value in values)).tasks
        return {task["target"]["env"]["DB"]: task["name"] for task in tasks}

    assert names("a", "b") == names("b", "a")
    assert len(set(names("a", "b").values())) == 2


def test_a_repeated_line_still_runs_each_time():
    result = imported("@daily /job\n" * 3, prefix="web1-")
    first = imported("@daily /job").task["name"]
    assert [task["name"] for task in result.tasks] == [f"web1-{first}{end}" for end in ("", "-2", "-3")]
    assert result.warned(2, "same name as file:1")


@pytest.mark.parametrize(("name", "paused"), [("purge", False), ("purge.disabled", True), ("purge~", True)])
def test_a_file_in_the_current_folder_is_known_to_be_in_cron_d(tmp_path, monkeypatch, name, paused):
    (folder := tmp_path / "cron.d").mkdir()
    (folder / name).write_text(text := "0 4 * * * git /home/git/backup.sh\n")
    monkeypatch.chdir(folder)
    result = imported(text, source=name)
    assert (result.task["target"], result.task.get("paused", False)) == ({"command": "/home/git/backup.sh"}, paused)
    assert result.warned(1, "is paused") == paused


def test_a_program_that_may_be_a_user_is_warned_of():
    assert imported("0 3 * * * mysql /usr/bin/mysqldump -A\n").warned(1, "--format system-crontab")
