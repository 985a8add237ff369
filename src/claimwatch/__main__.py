from claimwatch.pipeline.cli.main import main

main(prog_name="claimwatch")
