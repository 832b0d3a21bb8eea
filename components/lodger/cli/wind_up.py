from lodger.cli.options import drop_uploads_option as drop_uploads_option
