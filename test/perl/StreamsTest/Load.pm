package StreamsTest::Load;

# pgbench in the background, always bounded in time.
#
#   new(node, %options)
#     script        the script's text, or a reference to several
#     clients       default 4
#     transactions  per client; without it, runs until stop or "seconds"
#     seconds       default: the tests' deadline
#     rate          transactions per second in all; default unlimited
#     dbname        default "postgres"
#     extra         more pgbench arguments
#   is_running
#   finish          waits for the end; dies if a client failed
#   stop            ends the run early; dies if a client had failed
#   abandon         ends the run, whatever became of the clients; returns
#                   what pgbench printed

use strict;
use warnings;

use Carp qw(confess);
use File::Temp;
use IPC::Run;
use StreamsTest::Poll qw(wait_until timeout);

sub _script_file
{
	my ($text) = @_;
	my $file = File::Temp->new;

	print {$file} "$text\n";
	close $file or confess "could not write $file: $!";
	return $file;
}

sub new
{
	my ($class, $node, %options) = @_;
	my @scripts = map { _script_file($_) }
	  ref $options{script} ? @{ $options{script} } : $options{script};
	my $self = bless { scripts => \@scripts, output => '' }, $class;

	$self->{process} = IPC::Run::start(
		[
			$node->installed_command('pgbench'),
			'--no-vacuum',
			'--client=' . ($options{clients} // 4),
			$options{transactions}
			? "--transactions=$options{transactions}"
			: '--time=' . ($options{seconds} // timeout()),
			$options{rate} ? "--rate=$options{rate}" : (),
			(map { "--file=$_" } @scripts),
			@{ $options{extra} // [] },
			$node->connstr($options{dbname} // 'postgres'),
		],
		'<', \undef, '>&', \$self->{output});
	return $self;
}

sub is_running
{
	my ($self) = @_;
	my $process = $self->{process} or return 0;

	$process->pump_nb if $process->pumpable;
	return $process->pumpable ? 1 : 0;
}

sub finish
{
	my ($self) = @_;

	wait_until('pgbench to end', sub { !$self->is_running });
	delete($self->{process})->finish
	  or confess "pgbench failed:\n$self->{output}";
	return $self->{output};
}

sub abandon
{
	my ($self) = @_;

	$self->{process}->signal('TERM') if $self->is_running;
	delete($self->{process})->finish if $self->{process};
	return $self->{output};
}

sub stop
{
	my ($self) = @_;
	my $output = $self->abandon;

	confess "pgbench failed:\n$output" if $output =~ /error:|aborted/;
	return $output;
}

sub DESTROY
{
	my ($self) = @_;
	local ($@, $!, $?);
	eval { $self->abandon };
	return;
}

1;
